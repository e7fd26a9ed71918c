"""Records as the user gave them, before any encoding."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fuaudit.arrays import Array, Rows
from fuaudit.data.cells import identity, spelling
from fuaudit.data.tables import UNLABELLED, USUAL_LABELS, Table, column_key, find_column, one_column
from fuaudit.errors import InputError, some


@dataclass(frozen=True)
class Dataset:
    name: str
    features: pd.DataFrame | Array
    labels: pd.Series
    written: Mapping[str, pd.Series] = field(default_factory=dict)
    """The text of those columns of numbers that may be identifiers, such as 00007."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """Why a column cannot be read as values. It is an error only once they are needed."""

    def __len__(self) -> int:
        return len(self.labels)

    def column(self, name: str) -> pd.Series:
        """A table's column, or the labels."""
        columns = {str(self.labels.name): self.labels}
        if isinstance(self.features, pd.DataFrame):
            columns = {str(key): column for key, column in self.features.items()} | columns
        elif column_key(name) in USUAL_LABELS:
            return self.labels
        return columns[find_column(self.name, columns, name)]

    def values(self, name: str) -> pd.Series:
        """A column to use as model input or to compare by size. Raises if it has a fault."""
        column = self.column(name)
        if fault := self.faults.get(str(column.name)):
            raise InputError(f"{self.name}: column {column.name!r} {fault}")
        return column

    def as_written(self, name: str) -> pd.Series:
        """A column in its original spelling, such as 00007, to identify records or people by."""
        column = self.column(name)
        return self.written.get(str(column.name), column).rename(str(column.name))

    def identifiers(self, name: str) -> pd.Series:
        """Like `as_written`, but refuses identifiers that lost digits by being saved as floats."""
        column = self.as_written(name)
        if pd.api.types.is_numeric_dtype(column) and (column.abs() >= 2**53).any():
            raise InputError(
                f"{self.name}: column {column.name!r} holds long identifiers as decimals, which "
                "have lost digits. An empty cell can cause that. Save the column as text."
            )
        return column

    def inputs(self, drop: Sequence[str]) -> pd.DataFrame:
        """A table's columns that a model is fed."""
        assert isinstance(self.features, pd.DataFrame)
        dropped = [find_column(self.name, self.features.columns, name) for name in drop]
        table = self.features.drop(columns=dropped)
        if table.columns.empty:
            raise InputError(
                f"{self.name}: has no column besides the label to learn from. Add some."
            )
        for name in table.columns.intersection([*self.faults]):
            self.values(name)
        return table

    def take(self, rows: Rows) -> "Dataset":
        def taken(values: Any) -> Any:
            is_array = isinstance(values, np.ndarray)
            return values[rows] if is_array else values.iloc[rows].reset_index(drop=True)

        written = {name: taken(column) for name, column in self.written.items()}
        features, labels = taken(self.features), taken(self.labels)
        return replace(self, features=features, labels=labels, written=written)

    @property
    def sorted_columns(self) -> list[pd.Series]:
        """The labels, then a table's columns in the order of their names."""
        if not isinstance(self.features, pd.DataFrame):
            return [self.labels]
        names = sorted(self.features.columns, key=column_key)
        return [self.labels, *(self.features[name] for name in names)]

    @cached_property
    def sha256(self) -> str:
        """A hash of the records in order, independent of the file format and column order."""
        digest = hashlib.sha256()
        if not isinstance(self.features, pd.DataFrame):
            digest.update(np.ascontiguousarray(self.features).data)
        for column in self.sorted_columns:
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
            digest.update(codes.astype("<i8").data)
            if pd.api.types.is_numeric_dtype(column):
                digest.update(np.asarray(distinct, "<f8").data)
            else:
                digest.update("\0".join(map(spelling, distinct)).encode())
        return digest.hexdigest()


def from_table(name: str, columns: Table, label: str | None) -> Dataset:
    table = pd.DataFrame({key: column.values for key, column in columns.items()}, copy=False)
    written = {key: column.written for key, column in columns.items() if column.written is not None}
    faults = {key: column.fault for key, column in columns.items() if column.fault}
    if label == UNLABELLED:
        return Dataset(name, table, pd.Series(0.0, table.index, name=UNLABELLED), written, faults)
    if len(columns) == 1:
        raise one_column(name)
    if label is None:
        usual = [column for column in table.columns if column_key(column) in USUAL_LABELS]
        if len(usual) != 1:
            raise InputError(
                f"{name}: say which column is the label, with --label COLUMN. "
                f"Its columns are: {some(table.columns, 20)}."
            )
        label = usual[0]
    label = find_column(name, table.columns, label)
    return _labelled(Dataset(name, table.drop(columns=label), table[label], written, faults))


def from_arrays(name: str, x: Array, y: Array) -> Dataset:
    if x.dtype.kind not in "biuf" or x.ndim < 2 or x.size == 0:
        raise InputError(
            f"{name}: x is {x.dtype} of shape {x.shape}. It must hold numbers, one record a row."
        )
    if x.dtype.kind == "f" and not np.isfinite(x).all():
        raise InputError(f"{name}: x holds NaN or infinite values. Fill them in as training did.")
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.shape != (len(x),):
        raise InputError(
            f"{name}: y has the shape {y.shape}, for {len(x):,} records in x. "
            "Give one label, or one one-hot row, per record."
        )
    labels = pd.Series(y.astype(np.float64 if y.dtype.kind in "biuf" else str), name="y")
    return _labelled(Dataset(name, x, labels))


def _labelled(data: Dataset) -> Dataset:
    name, labels = data.name, data.labels
    missing = labels.isna() | labels.isin(["", "?"])
    if missing.any():
        data.values(str(labels.name))
        raise InputError(
            f"{name}: record {missing.argmax() + 1} has no label in {labels.name!r} "
            f"({missing.sum():,} such records). Label or remove them."
        )
    return data


def people_of(data: Dataset, column: str | None) -> Rows | None:
    """A number per record for its value in `column`. A record with none gets a unique number."""
    if column is None:
        return None
    people = pd.factorize(data.identifiers(column).map(identity).replace("", None))[0]
    return np.where(people < 0, len(people) + np.arange(len(people)), people)
