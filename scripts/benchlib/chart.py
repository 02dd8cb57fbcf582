# SPDX-License-Identifier: GPL-2.0
"""The advantages as an SVG bar chart, on a logarithmic scale around 1."""

from html import escape
from math import ceil, floor, log2

from .results import Row
from .table import number

_LEFT, _PLOT, _RIGHT = 290, 480, 70
_TOP, _LINE = 56, 20
# A longer bar is cut short, so that it doesn't squeeze all the others.
_MAX_DOUBLINGS = 6
_AHEAD, _BEHIND = "#2a7ab0", "#d9822b"


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(x: float, top: float, bottom: float, colour: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="1.5"/>'


def svg(rows: list[Row]) -> str:
    """Return a chart with one bar for each row, and a tick at its target."""
    marks = [log2(value) for row in rows for value in (row.advantage, row.target or 1)]
    low = max(floor(min(*marks, -1)), -_MAX_DOUBLINGS)
    high = min(ceil(max(*marks, 1)), _MAX_DOUBLINGS)
    width, bottom = _LEFT + _PLOT + _RIGHT, _TOP + _LINE * len(rows)

    def x(advantage: float) -> float:
        return _LEFT + _PLOT * (min(max(log2(advantage), low), high) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(10, 20, "Advantage: above 1, this driver is better. A tick marks a target."),
    ]
    for power in range(low, high + 1):
        parts.append(_line(x(2**power), _TOP - 4, bottom, "#ddd" if power else "#777"))
        parts.append(_text(x(2**power), _TOP - 10, f"{2**power:.2g}", "middle"))
    for index, row in enumerate(rows):
        top = _TOP + _LINE * index
        start, end = sorted((x(1), x(row.advantage)))
        parts += [
            _text(_LEFT - 10, top + 14, f"{row.case} against {row.baseline_name}", "end"),
            f'<rect x="{start:.1f}" y="{top + 3}" width="{end - start:.1f}" height="14"'
            f' fill="{_AHEAD if row.advantage >= 1 else _BEHIND}"/>',
            _text(width - 10, top + 14, number(row.advantage), "end"),
        ]
        if row.target:
            parts.append(_line(x(row.target), top, top + _LINE, "black"))
    return "\n".join([*parts, "</svg>", ""])
