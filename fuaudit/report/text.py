"""What all formats share: the look of verdicts, and escaping of names from the user's files."""

import os

from rich import box
from rich.console import Console
from rich.table import Table

# A verdict has a sign and a word as well as a colour, for readers who cannot tell colours apart.
SIGNS = {"pass": "✓", "fail": "✗", "inconclusive": "?", "skipped": "–"}  # noqa: RUF001
COLOURS = {"pass": "#14692e", "fail": "#b3101c", "inconclusive": "#845800", "skipped": "#57606a"}
TINTS = {"pass": "#ecf7ef", "fail": "#fdeeee", "inconclusive": "#fdf6e3", "skipped": "#f3f4f6"}


def signed(text: str) -> str:
    return f"{SIGNS[text]} {text}" if text in SIGNS else text


def formatted(value: float | None, form: str) -> str:
    return "-" if value is None else f"{value:{form}}"


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader such as `head` has left, which must not change the exit code."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def console(stderr: bool = False) -> Console:
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def cell(text: str) -> str:
    """Quote text that a spreadsheet would otherwise run as a formula."""
    return "'" * text.startswith(tuple("=+-@\t\r")) + text


def plain_table(first: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column(first)
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table
