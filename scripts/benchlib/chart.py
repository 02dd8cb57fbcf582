# SPDX-License-Identifier: GPL-2.0
"""The advantages as SVG bar charts, on a logarithmic scale around 1."""

from html import escape
from math import ceil, floor, log2

from .results import Row
from .table import number

_LEFT, _PLOT, _RIGHT = 380, 480, 70
_TOP, _LINE = 56, 20
# A longer bar is cut short, so that it doesn't squeeze all the others.
_MAX_DOUBLINGS = 6
_AHEAD, _BEHIND = "#2a7ab0", "#d9822b"
# The suffix of the cases in each column of `pairings`, and its heading.
_COLUMNS = {
    "-client": "Our client, C server",
    "-server": "C client, our server",
    "": "Ours on both",
}
_NAMES, _COLUMN = 130, 230


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(x: float, top: float, bottom: float, colour: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="1.5"/>'


def _bar(one: float, end: float, top: float) -> str:
    return (
        f'<rect x="{min(one, end):.1f}" y="{top + 3}" width="{abs(end - one):.1f}" height="14"'
        f' fill="{_AHEAD if end >= one else _BEHIND}"/>'
    )


def _document(width: int, height: int, title: str, parts: list[str]) -> str:
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12">'
    )
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([start, paper, _text(10, 20, title), *parts, "</svg>", ""])


def pairings(rows: list[Row]) -> str | None:
    """Return a chart of the loads that were timed in every pairing, with a column for each."""
    advantages = {row.case: row.advantage for row in rows}
    loads = [row.case for row in rows if all(row.case + it in advantages for it in _COLUMNS)]
    if not loads:
        return None
    bottom = _TOP + _LINE * len(loads)
    parts = [_text(10, _TOP + _LINE * index + 14, load) for index, load in enumerate(loads)]

    for column, (suffix, heading) in enumerate(_COLUMNS.items()):
        one = _NAMES + _COLUMN * column + 50
        parts += [_text(one, _TOP - 10, heading), _line(one, _TOP - 4, bottom, "#777")]
        for index, load in enumerate(loads):
            advantage, top = advantages[load + suffix], _TOP + _LINE * index
            end = one + 45 * min(max(log2(advantage), -1), 3)
            parts += [_bar(one, end, top), _text(max(one, end) + 5, top + 14, number(advantage))]
    title = "Speed as a multiple of that with the C driver on both nodes"
    return _document(_NAMES + _COLUMN * len(_COLUMNS), bottom + 10, title, parts)


def svg(rows: list[Row]) -> str:
    """Return a chart with one bar for each row, and a tick at its target."""
    marks = [log2(value) for row in rows for value in (row.advantage, row.target or 1)]
    low = max(floor(min(*marks, -1)), -_MAX_DOUBLINGS)
    high = min(ceil(max(*marks, 1)), _MAX_DOUBLINGS)
    width, bottom = _LEFT + _PLOT + _RIGHT, _TOP + _LINE * len(rows)

    def x(advantage: float) -> float:
        return _LEFT + _PLOT * (min(max(log2(advantage), low), high) - low) / (high - low)

    parts = []
    for power in range(low, high + 1):
        parts.append(_line(x(2**power), _TOP - 4, bottom, "#ddd" if power else "#777"))
        parts.append(_text(x(2**power), _TOP - 10, f"{2**power:.2g}", "middle"))
    for index, row in enumerate(rows):
        top = _TOP + _LINE * index
        parts += [
            _text(_LEFT - 10, top + 14, f"{row.case} against {row.baseline_name}", "end"),
            _bar(x(1), x(row.advantage), top),
            _text(width - 10, top + 14, number(row.advantage), "end"),
        ]
        if row.target:
            parts.append(_line(x(row.target), top, top + _LINE, "black"))
    title = "Advantage: above 1, this driver is better. A tick marks a target."
    return _document(width, bottom + 10, title, parts)
