"""Text for a terminal or a spreadsheet. File, column and class names stay text."""

import os
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from fuaudit.errors import InputError

SUFFIXES = (".png", ".svg", ".pdf")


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
    """A spreadsheet would run text that starts like a formula."""
    return "'" * text.startswith(tuple("=+-@\t\r")) + text


def plain_table(first: str, *figures: str) -> Table:
    own = Table(first, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in figures:
        own.add_column(heading, justify="right", no_wrap=True)
    return own


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"{path}: is no picture that fuaudit writes. End it in {' or '.join(SUFFIXES)}."
        )
