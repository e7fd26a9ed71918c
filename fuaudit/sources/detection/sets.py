"""The user's sets of records as one data set, so that all of them are encoded alike."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd

from fuaudit import progress
from fuaudit.arrays import Array, Rows
from fuaudit.data.cells import MISSING, canonical, spelling
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import as_numbers
from fuaudit.data.tables import column_key, find_column
from fuaudit.errors import InputError, Problems

UNLIKELY = 1e-4


@dataclass(frozen=True)
class Sets:
    data: Dataset
    rows: dict[str, Rows]
    """By role: forget, shadow, retain and holdout. A role that was not given has no rows."""
    names: dict[str, str]
    row_in_file: Rows
    kind: Rows
    """As in `Request.kind`."""
    suspects_are: Literal["forget", "candidate", "placeholder"] = "forget"

    @property
    def seen(self) -> Rows:
        known = self.rows["forget"][: None if self.suspects_are == "forget" else 0]
        return np.concatenate([known, self.rows["retain"]])

    @property
    def unseen(self) -> Rows:
        return np.concatenate([self.rows["shadow"], self.rows["holdout"]])

    def files_of(self, rows: Rows) -> str:
        roles = (role for role in self.names if np.isin(self.rows[role], rows).any())
        return ", ".join(dict.fromkeys(self.names[role] for role in roles))


def join(parts: Mapping[str, Dataset], drop: Sequence[str]) -> Sets:
    """The shadow data sets the columns, their order and their types."""
    # Training records come first, so that a request's row numbers hold here too.
    parts = dict(sorted(parts.items(), key=lambda part: (part[0] != "data", part[0])))
    shadow, problems = parts["shadow"], Problems()
    aligned = []
    for part in parts.values():
        with problems.noted():
            aligned.append(_like(shadow, part, drop))
    problems.raise_any()
    features: pd.DataFrame | Array
    written: dict[str, pd.Series] = {}
    if {getattr(x, "shape", ())[3:] for x in aligned} == {(), (3,)}:
        # A folder may by chance hold only grey images.
        aligned = [x[..., None].repeat(3, 3) if x.ndim == 3 else x for x in aligned]
    if isinstance(shadow.features, pd.DataFrame):
        features = pd.concat(aligned, ignore_index=True)
        _check_filled(parts.values(), aligned, drop)
        written = _identifiers(parts.values(), features.columns)
        # A column that is not fed may be of numbers in one file and of text in another.
        features = features.assign(**{n: written[n] for n in features.select_dtypes(object, "str")})
    elif any(array.dtype == object or array.shape[1:] != aligned[0].shape[1:] for array in aligned):
        features = np.fromiter((image for array in aligned for image in array), object)
    else:
        features = np.concatenate(aligned)
    label = str(shadow.labels.name)
    labels = [part.labels for part in parts.values()]
    for part in parts.values() if pd.api.types.is_numeric_dtype(shadow.values(label)) else ():
        part.values(str(part.labels.name))
    if len({pd.api.types.is_numeric_dtype(column) for column in labels}) > 1:
        labels = [column.map(spelling) for column in labels]

    sizes = [len(part) for part in parts.values()]
    rows: dict[str, Rows] = dict.fromkeys(("forget", "retain", "holdout"), np.arange(0))
    rows |= zip(parts, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True)
    all_labels = pd.concat(labels, ignore_index=True).rename(label)
    data = Dataset(shadow.name, features, all_labels, written)
    names = {role: part.name for role, part in parts.items()}
    row_in_file = np.concatenate([np.arange(size) for size in sizes])
    return Sets(data, rows, names, row_in_file, kind=np.zeros(sum(sizes), np.int64))


def _like(shadow: Dataset, part: Dataset, drop: Sequence[str]) -> Any:
    """The features of `part`, with the columns and types of the shadow data."""
    expected, found = shadow.features, part.features
    if isinstance(expected, pd.DataFrame) and isinstance(found, pd.DataFrame):
        headers = found.columns
        dropped = set(map(column_key, drop))
        columns = {
            name: _column_like(shadow.values(name), part, find_column(part.name, headers, name))
            for name in expected.columns
            if column_key(name) not in dropped
        }
        # Columns that the model is not fed may still name the records to forget.
        kept = {name: found[c] for name in drop for c in found if column_key(c) == column_key(name)}
        return pd.DataFrame(columns | kept)
    if isinstance(expected, pd.DataFrame) or isinstance(found, pd.DataFrame):
        raise InputError(
            f"{part.name} and {shadow.name}: only one is a table. Give them in one form."
        )
    are_images = all(
        x.dtype == object or (x.dtype == np.uint8 and x.ndim > 2) for x in (expected, found)
    )
    same_scale = (expected.dtype == np.uint8) == (found.dtype == np.uint8)
    if not are_images and (found.shape[1:] != expected.shape[1:] or not same_scale):
        raise InputError(
            f"{part.name}: has {found.dtype} records of shape {list(found.shape[1:])}, but "
            f"{shadow.name} has {expected.dtype} ones of shape {list(expected.shape[1:])}. Save "
            "them alike."
        )
    return found


def _column_like(expected: pd.Series, part: Dataset, name: str) -> pd.Series:
    if pd.api.types.is_numeric_dtype(expected):
        return as_numbers(part.name, part.values(name))
    column = part.as_written(name)
    if not pd.api.types.is_numeric_dtype(part.column(name)):
        return column
    # A small file may hold only those codes of a text column that look like numbers.
    written = {"" if v.lower() in MISSING else canonical(v): v for v in expected.unique()}
    written |= {value: value for value in expected.unique()}
    spelt = column.map(spelling)
    matched = spelt.map(lambda text: written.get(text, written.get(canonical(text), text)))
    return matched.astype("str")


def _identifiers(parts: Collection[Dataset], columns: Iterable[str]) -> dict[str, pd.Series]:
    """The text of each column that, in some file, is more than plain numbers."""
    found = {}
    for name in columns:
        cells = [_written_in(part, name) for part in parts]
        has_text = [not pd.api.types.is_numeric_dtype(column) for column in cells]
        is_kept = any(column_key(name) in map(column_key, part.written) for part in parts)
        if is_kept or 0 < sum(has_text) < len(cells):
            found[name] = pd.concat([column.map(spelling) for column in cells], ignore_index=True)
    return found


def _written_in(part: Dataset, name: str) -> pd.Series:
    assert isinstance(part.features, pd.DataFrame)
    if column_key(name) in map(column_key, part.features.columns):
        return part.as_written(name)
    return pd.Series(np.full(len(part), np.nan))


def _check_filled(
    parts: Collection[Dataset], tables: Sequence[pd.DataFrame], drop: Sequence[str]
) -> None:
    """A column that one file has lost would make its records look unseen to both models."""
    problems, sizes = Problems(), np.array([len(part) for part in parts])
    for name in tables[0].columns.difference([*drop]):
        blanks = np.array([(table[name].isna() | (table[name] == "")).sum() for table in tables])
        if (blanks == sizes).all():
            progress.note(
                f"Column {name!r} is empty in every file, so the model is fed a constant."
            )
        elsewhere = (blanks.sum() - blanks + 1) / (sizes.sum() - sizes + 2)
        is_lost = (blanks == sizes) & (sizes > 1) & (elsewhere**sizes < UNLIKELY)
        for part in compress(parts, is_lost):
            if part.as_written(name).map(spelling).eq("").all():
                problems.add(
                    f"{part.name}: column {name!r} is empty, though other files fill it. Export "
                    "it again. If these records really have no value, write NA in it."
                )
    problems.raise_any()
