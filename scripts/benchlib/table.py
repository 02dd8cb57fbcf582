# SPDX-License-Identifier: GPL-2.0
"""The results as a Markdown table."""

from statistics import median

from .results import Row

_HEADINGS = ("Case", "Unit", "Ours", "Baseline", "Against", "Advantage", "Target")


def number(value: float) -> str:
    """Show three digits, or the whole number if it has more."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def _figure(runs: list[float]) -> str:
    spread = f" ({number(min(runs))} to {number(max(runs))})" if len(runs) > 1 else ""
    return number(median(runs)) + spread


def _cells(row: Row) -> tuple[str, ...]:
    target = ""
    if row.target:
        target = f"{row.target:g}, {'met' if row.advantage >= row.target else 'missed'}"
    figures = _figure(row.ours_runs), _figure(row.baseline_runs)
    return row.case, row.unit, *figures, row.baseline_name, number(row.advantage), target


def markdown(rows: list[Row]) -> str:
    """Return a table of medians and ranges whose columns also line up as plain text."""
    lines = [_HEADINGS, *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
