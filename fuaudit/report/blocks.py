"""A report as a list of blocks. All their strings are plain text, which each format escapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    """Empty for a two-column table of names and values."""
    rows: Sequence[Sequence[str]]
    """A cell whose text is a verdict is styled as that verdict."""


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
