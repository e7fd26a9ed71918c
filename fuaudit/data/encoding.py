"""How records become a model's inputs. Fitted once, stored, and never refitted per split."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel

from fuaudit.arrays import Array, Rows
from fuaudit.data.cells import MISSING, canonical, spelling
from fuaudit.data.dataset import Dataset
from fuaudit.data.records import Records
from fuaudit.data.sizes import check_values
from fuaudit.data.tables import find_column
from fuaudit.errors import InputError, some

MOST_CLASSES = 10_000
MOST_CATEGORIES = 5_000


class Numbers(BaseModel):
    """One input: `(value - mean) / scale`, with `fill` in place of a missing value."""

    kind: Literal["numbers"] = "numbers"
    name: str
    mean: float = 0
    scale: float = 1
    fill: float = 0

    @property
    def width(self) -> int:
        return 1

    def write(self, source: str, column: pd.Series, out: Array) -> None:
        if not pd.api.types.is_numeric_dtype(column):
            numbers = pd.to_numeric(column, errors="coerce")
            text = numbers.isna() & ~column.str.lower().isin(MISSING)
            if text.any():
                raise InputError(
                    f"{source}: column {self.name!r} should hold numbers, but record "
                    f"{text.argmax() + 1} has {column[text].iloc[0]!r:.40}. Correct it."
                )
            column = numbers
        out[:, 0] = (column.fillna(self.fill).to_numpy() - self.mean) / self.scale


class Categories(BaseModel):
    """One input per category. A value that is none of them sets none."""

    kind: Literal["categories"] = "categories"
    name: str
    categories: list[str]

    @property
    def width(self) -> int:
        return len(self.categories)

    def write(self, source: str, column: pd.Series, out: Array) -> None:
        found = positions(column, self.categories)
        known = np.flatnonzero(found >= 0)
        out[known, found[known]] = 1


class Encoding(BaseModel):
    classes: list[str]
    columns: list[Numbers | Categories] = []
    """Empty for arrays."""

    def encode(self, data: Dataset) -> Records:
        if isinstance(data.features, pd.DataFrame):
            x = self._encode_table(data.name, data.features)
        else:
            x = encode_array(data.features)
        return Records(torch.from_numpy(x), torch.from_numpy(self.class_numbers(data)))

    def class_numbers(self, data: Dataset) -> Rows:
        y = positions(data.labels, self.classes)
        if (y < 0).any():
            unknown = some(map(spelling, data.labels[y < 0].unique()), 3)
            raise InputError(
                f"{data.name}: has the labels {unknown}, but the model's classes are "
                f"{some(self.classes)}. Check --label, and use the labels that training used."
            )
        return y

    def _encode_table(self, source: str, table: pd.DataFrame) -> Array:
        ends = np.cumsum([column.width for column in self.columns])
        check_values(source, len(table), ends[-1])
        x = np.zeros((len(table), ends[-1]), np.float32)
        for column, end in zip(self.columns, ends, strict=True):
            values = table[find_column(source, table.columns, column.name)]
            column.write(source, values, x[:, end - column.width : end])
        return x


def positions(column: pd.Series, names: Sequence[str]) -> Rows:
    """Where each value stands in `names`, or -1. An exact spelling wins over an equivalent one."""
    exact = {name: at for at, name in enumerate(names)}
    alike = {canonical(name): at for at, name in enumerate(names)}
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    found = [exact.get(spelling(value), alike.get(canonical(value), -1)) for value in distinct]
    return np.array(found, np.int64)[codes]


def encode_array(x: Array) -> Array:
    """Images become `[records, channels, height, width]`, and uint8 images lie in [0, 1]."""
    is_bytes = x.dtype == np.uint8 and (x.ndim > 2 or x.max() > 1)
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[3] in (1, 3, 4) and x.shape[1] not in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    x = x.astype(np.float32, order="C")
    return np.divide(x, 255, out=x) if is_bytes else x


def fit_classes(data: Dataset) -> list[str]:
    distinct = sorted(data.labels.unique())
    where = f"{data.name}: the label {data.labels.name!r}"
    if not 2 <= len(distinct) <= min(MOST_CLASSES, len(data) / 2):
        raise InputError(
            f"{where} has {len(distinct):,} distinct values in {len(data):,} records, so it names "
            "no classes. Choose the class column with --label."
        )
    if len(set(map(canonical, distinct))) < len(distinct):
        raise InputError(f"{where} spells a class in two ways ({some(distinct)}). Use one.")
    return [spelling(value) for value in distinct]


def fit_encoding(data: Dataset, drop: Sequence[str] = ()) -> Encoding:
    """Standardised numbers and one-hot categories, in the table's order."""
    if not isinstance(data.features, pd.DataFrame):
        return Encoding(classes=fit_classes(data))
    dropped = {find_column(data.name, data.features.columns, name) for name in drop}
    columns: list[Numbers | Categories] = []
    for name in data.features.columns:
        column = data.features[name]
        if name in dropped:
            continue
        if pd.api.types.is_numeric_dtype(column):
            mean, deviation = np.nan_to_num([column.mean(), column.std(ddof=0)])
            columns.append(Numbers(name=name, mean=mean, scale=deviation or 1, fill=mean))
            continue
        categories = sorted({canonical(value): value for value in sorted(column.unique())}.values())
        if len(categories) > min(MOST_CATEGORIES, max(50, len(data) / 2)):
            raise InputError(
                f"{data.name}: column {name!r} has {len(categories):,} distinct values, like an "
                f"identifier. Keep it out of the model with --drop {name!r}."
            )
        columns.append(Categories(name=name, categories=categories))
    if not columns:
        raise InputError(f"{data.name}: has no column besides the label to learn from. Add some.")
    return Encoding(classes=fit_classes(data), columns=columns)
