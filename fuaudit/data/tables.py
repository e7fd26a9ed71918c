"""One clean table from any source: named columns that hold either numbers or text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from fuaudit.data.cells import Typed, typed
from fuaudit.errors import InputError, some

HEADER_WITHIN = 100
USUAL_LABELS = {"label", "labels", "y", "target", "class"}
UNLABELLED = "-"
"""As the label's name, for a table that has none."""
Table = dict[str, Typed]
_INDEX = re.compile(r"|unnamed: \d+|__index_level_\d+__")


@lru_cache(1 << 16)
def column_key(name: str) -> str:
    """Names match whatever their case and their spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def find_column(source: str, columns: Collection[str], name: str) -> str:
    if name in columns:
        return name
    names = list(columns)
    for same in (str.strip, column_key):
        wanted = same(name)
        for column in names:
            if same(column) == wanted:
                return column
    raise InputError(f"{source}: there is no column {name!r}. Its columns are: {some(names, 20)}.")


def names_label(row: Sequence[str], label: str | None) -> bool:
    key = column_key(label or "")
    return bool(key) and key in map(column_key, row)


def find_header(source: str, head: Sequence[Sequence[str]], label: str | None) -> int:
    """The row that names the label, or else the first that fills most of the columns."""
    filled = [[cell for cell in row if cell.strip()] for row in head]
    widest = max(map(len, filled), default=0)
    wide = [at for at, cells in enumerate(filled) if len(cells) > max(1, widest / 2)]
    if naming := [at for at in wide if names_label(filled[at], label)]:
        return naming[0]
    alone = [cells for cells in filled if len(cells) == 1]
    label_is_alone = any(names_label(cells, label) for cells in alone)
    if not wide or (len(alone) > len(wide) and (len(wide) == 1 or label_is_alone)):
        raise one_column(source)
    if label != UNLABELLED and _is_a_record(head[wide[0]], [head[at] for at in wide[1:]]):
        raise InputError(
            f"{source}: has no header, since its first row looks like a record. Add a row that "
            "names the columns."
        )
    return wide[0]


def one_column(source: str) -> InputError:
    return InputError(
        f"{source}: has only one column, and a record needs its inputs and a label. Save all the "
        "columns, separated by commas, semicolons or tabs."
    )


def _is_a_record(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether most of its cells are numbers, or recur further down."""
    numbers = pd.to_numeric(pd.Series(row, dtype="str"), errors="coerce")
    are_positions = numbers.count() > 2 and (numbers.dropna().diff()[1:] == 1).all()
    if are_positions or USUAL_LABELS & {*map(column_key, row)}:
        return False
    recurs = [any(cell in other[at : at + 1] for other in below) for at, cell in enumerate(row)]
    return bool((numbers.notna() | (np.array(recurs) & np.array(row, bool))).mean() > 0.5)


def tidy(
    source: str, header: Sequence[object], body: pd.DataFrame, decimal_comma: bool = False
) -> Table:
    """Drop empty rows, empty unnamed columns and an index column, and detect each column's type."""
    names = [str(name).strip() for name in header]
    cells = [_stripped(body.iloc[:, at]) for at in range(len(names))]
    filled = [(column.notna() & (column != "")).to_numpy(bool) for column in cells]
    kept = [at for at, name in enumerate(names) if not _INDEX.fullmatch(name.lower())]
    if not kept:
        raise InputError(f"{source}: no column has a name. Add a header row.")
    for at in range(kept[0], len(names)):
        if not names[at] and filled[at].any():
            raise InputError(f"{source}: column {at + 1} has no name. Name it or remove it.")
    if repeated := [name for name, count in Counter(names[at] for at in kept).items() if count > 1]:
        raise InputError(f"{source}: more than one column is named {some(repeated)}. Rename one.")
    records = np.any([filled[at] for at in kept], axis=0)
    if not records.any():
        raise InputError(f"{source}: has a header but no records. Export it again.")
    if not records.all():
        cells = [column[records].reset_index(drop=True) for column in cells]
    return {names[at]: typed(cells[at], decimal_comma) for at in kept}


def _stripped(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    is_long_id = pd.api.types.is_integer_dtype(column) and (column >= 10**15).any()
    if pd.api.types.is_numeric_dtype(column) and not is_long_id:
        return column.astype("float64")
    return column.astype("str").fillna("").str.strip()
