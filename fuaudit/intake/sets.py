"""The user's sets of records as one data set, so that all of them are encoded alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from fuaudit.arrays import Array, Rows
from fuaudit.data.cells import MISSING, canonical, spelling
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import as_numbers
from fuaudit.data.tables import column_key, find_column
from fuaudit.errors import InputError, Problems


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
        own = (self.names[role] for role in self.names if np.isin(self.rows[role], rows).any())
        return ", ".join(dict.fromkeys(own))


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
    if {getattr(own, "shape", ())[3:] for own in aligned} == {(), (3,)}:
        # A folder may by chance hold only grey images.
        aligned = [own[..., None].repeat(3, 3) if own.ndim == 3 else own for own in aligned]
    if isinstance(shadow.features, pd.DataFrame):
        features = pd.concat(aligned, ignore_index=True)
    elif any(array.dtype == object or array.shape[1:] != aligned[0].shape[1:] for array in aligned):
        features = np.fromiter((image for array in aligned for image in array), object)
    else:
        features = np.concatenate(aligned)
    labels = [part.labels for part in parts.values()]
    if len({pd.api.types.is_numeric_dtype(own) for own in labels}) > 1:
        labels = [own.map(spelling) for own in labels]

    sizes = [len(part) for part in parts.values()]
    rows: dict[str, Rows] = dict.fromkeys(("forget", "retain", "holdout"), np.arange(0))
    rows |= zip(parts, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True)
    return Sets(
        Dataset(
            shadow.name,
            features,
            pd.concat(labels, ignore_index=True).rename(str(shadow.labels.name)),
        ),
        rows,
        {role: part.name for role, part in parts.items()},
        np.concatenate([np.arange(size) for size in sizes]),
        np.zeros(sum(sizes), np.int64),
    )


def _like(shadow: Dataset, part: Dataset, drop: Sequence[str]) -> Any:
    model, own = shadow.features, part.features
    if isinstance(model, pd.DataFrame) and isinstance(own, pd.DataFrame):
        dropped = set(map(column_key, drop))
        columns = {
            name: _column_like(
                model[name], part.name, own[find_column(part.name, own.columns, name)]
            )
            for name in model.columns
            if column_key(name) not in dropped
        }
        # Columns that the model is not fed may still name the records to forget.
        kept = {
            name: own[c] for name in drop for c in own.columns if column_key(c) == column_key(name)
        }
        return pd.DataFrame(columns | kept)
    if isinstance(model, pd.DataFrame) or isinstance(own, pd.DataFrame):
        raise InputError(
            f"{part.name} and {shadow.name}: only one is a table. Give them in one form."
        )
    are_images = all(
        x.dtype == object or (x.dtype == np.uint8 and x.ndim > 2) for x in (model, own)
    )
    same_scale = (model.dtype == np.uint8) == (own.dtype == np.uint8)
    if not are_images and (own.shape[1:] != model.shape[1:] or not same_scale):
        raise InputError(
            f"{part.name}: has {own.dtype} records of shape {list(own.shape[1:])}, but "
            f"{shadow.name} has {model.dtype} ones of shape {list(model.shape[1:])}. Save "
            f"them alike."
        )
    return own


def _column_like(model: pd.Series, source: str, column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(model):
        return as_numbers(source, column)
    if not pd.api.types.is_numeric_dtype(column):
        return column
    # A small file may hold only those codes of a text column that look like numbers.
    written = {"" if v.lower() in MISSING else canonical(v): v for v in model.unique()}
    return column.map(lambda value: written.get(canonical(value), spelling(value))).astype("str")
