"""Prints tables and messages in which users' text stays text."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from benchyard.reports.cells import one_line


def console(*, stderr: bool = False) -> Console:
    """Follows NO_COLOR and FORCE_COLOR, and never breaks a line, so that links stay whole."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str, style: str | None = None) -> None:
    console().print(one_line(text), style=style)


def warn(text: str) -> None:
    print(f"Warning: {one_line(text)}", file=sys.stderr)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    styles: Iterable[str | None] = (),
    right_aligned: Sequence[str] = (),
) -> None:
    """Columns are padded, never cut. `styles` has a Rich style for each row."""
    lines = [list(header), *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    style_of_line = iter(("bold", *styles))
    table = Text()
    for line in lines:
        padded = (
            " " * (width - cell_len(cell)) + cell if title in right_aligned else cell + " " * (width - cell_len(cell))
            for title, cell, width in zip(header, line, widths, strict=True)
        )
        table.append("  ".join(padded).rstrip() + "\n", next(style_of_line, None))
    console().print(table, end="")
