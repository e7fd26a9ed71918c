"""How a table's columns may have become a model's inputs."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from pathlib import Path

from fuaudit.data.cells import MISSING
from fuaudit.data.encoding import Categories, Codes, Column
from fuaudit.data.tables import column_key
from fuaudit.errors import InputError, reading

Layout = tuple[str, list[Column]]
"""A description, and the columns in the order of the inputs."""


def width_of(columns: list[Column]) -> int:
    return sum(column.width for column in columns)


def with_categories(columns: list[Column], lists: Mapping[str, list[str]]) -> list[Column]:
    """The columns, with new categories for those that `lists` names."""
    changed = {name: Categories(name=name, categories=listed) for name, listed in lists.items()}
    return [changed.get(column.name, column) for column in columns]


def usual_layouts(columns: list[Column]) -> Iterator[Layout]:
    lists = {column.name: column.categories for column in columns if isinstance(column, Categories)}
    if not lists:
        yield "", columns
        return
    blanks = {
        "": {""},
        " but for NA": set(MISSING) - {"?", "-"},
        " but for missing ones": {*MISSING},
        " and blanks": set(),
    }
    orders: dict[str, Callable[[Column], bool]] = {
        "after the numbers": lambda column: isinstance(column, Categories),
        "in place": lambda _: False,
        "before the numbers": lambda column: not isinstance(column, Categories),
    }
    seen = set()
    for (missing, blank), first, (where, key) in product(blanks.items(), (0, 1), orders.items()):
        kept = {name: [v for v in lists[name] if v.lower() not in blank][first:] for name in lists}
        layout = with_categories(sorted(columns, key=key), kept)
        if (inputs := tuple((c.name, *getattr(c, "categories", ())) for c in layout)) not in seen:
            seen.add(inputs)
            yield f"with one-hot categories{missing}{' less the first' * first} {where}", layout
    yield "with categories numbered in sorted order", [*map(_numbered, columns)]


def _numbered(column: Column) -> Column:
    if isinstance(column, Categories):
        return Codes(name=column.name, categories=column.categories)
    return column


def listed_layout(columns: list[Column], path: Path) -> list[Column]:
    """From the inputs' names as pandas or scikit-learn gives them, such as `job_cook`. A column
    of categories under its own name is numbered in sorted order."""
    with reading(path, "a list of the model's inputs"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    numbers = {column_key(c.name): _numbered(c) for c in columns}
    categorical = sorted((column.name for column in columns), key=len, reverse=True)
    layout: list[Column] = []
    for line in filter(None, map(str.strip, lines)):
        name = re.sub(r"^[a-z]+__", "", line)
        owner = next((c for c in categorical if name.lower().startswith(f"{c.lower()}_")), None)
        if column_key(name) in numbers:
            layout.append(numbers[column_key(name)])
        elif not owner:
            raise InputError(
                f"{path}: {line!r:.60} is neither a column nor COLUMN_CATEGORY. Correct it."
            )
        elif layout and isinstance(last := layout[-1], Categories) and last.name == owner:
            last.categories.append(name[len(owner) + 1 :].strip())
        else:
            layout.append(Categories(name=owner, categories=[name[len(owner) + 1 :].strip()]))
    if not layout:
        raise InputError(f"{path}: names no input. List the model's inputs, one a line.")
    return layout
