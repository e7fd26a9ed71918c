"""A report as a list of blocks. All their strings are plain text, which each format escapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A sign and a word as well as a colour, so that the colour is never the only one.
SIGNS = {"pass": "✓", "fail": "✗", "inconclusive": "?", "skipped": "–"}  # noqa: RUF001
COLOURS = {"pass": "#14692e", "fail": "#b3101c", "inconclusive": "#845800", "skipped": "#57606a"}
TINTS = {"pass": "#ecf7ef", "fail": "#fdeeee", "inconclusive": "#fdf6e3", "skipped": "#f3f4f6"}


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2
    """1 is the title, and 2 starts a page."""


@dataclass(frozen=True)
class Words:
    text: str
    is_aside: bool = False


@dataclass(frozen=True)
class Finding:
    verdict: str
    title: str
    text: str
    is_main: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    """Empty for a list of names and values."""
    rows: Sequence[Sequence[str]]
    """A cell that is a verdict is shown as one."""


@dataclass(frozen=True)
class Command:
    text: str


@dataclass(frozen=True)
class Chart:
    draw: Callable[[], "Figure"]
    description: str


@dataclass(frozen=True)
class Charts:
    """Side by side, where there is room."""

    charts: Sequence[Chart]


Block = Heading | Words | Finding | Bullets | Table | Command | Charts


def signed(cell: str) -> str:
    return f"{SIGNS[cell]} {cell}" if cell in SIGNS else cell
