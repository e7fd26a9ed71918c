"""How records become a model's inputs. Fitted once, stored, and never refitted per split."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel

from fuaudit import progress
from fuaudit.arrays import Array, Rows
from fuaudit.data.cells import MISSING, canonical, commonest_spellings, spelling
from fuaudit.data.dataset import Dataset
from fuaudit.data.records import Records
from fuaudit.data.sizes import check_values
from fuaudit.data.tables import UNLABELLED, find_column
from fuaudit.data.words import word_numbers
from fuaudit.errors import InputError, some

UNLABELLED_CLASSES = ["0"]
MOST_CLASSES = 10_000
MOST_CATEGORIES = 5_000


class Numbers(BaseModel):
    """One input: `(value - mean) / scale`, with `fill` in place of a missing value."""

    kind: Literal["numbers"] = "numbers"
    name: str
    mean: float = 0
    scale: float = 1
    fill: float = 0
    width: ClassVar[int] = 1

    def write(self, source: str, column: pd.Series, out: Array) -> None:
        values = as_numbers(source, column).to_numpy(float, na_value=np.nan)
        out[:, 0] = (np.where(np.isnan(values), self.fill, values) - self.mean) / self.scale


def as_numbers(source: str, column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    numbers = pd.to_numeric(column, errors="coerce").astype("float64")
    text = numbers.isna() & ~column.str.lower().isin(MISSING)
    if text.any():
        raise InputError(
            f"{source}: column {column.name!r} should hold numbers, but record "
            f"{text.argmax() + 1} has {column[text].iloc[0]!r:.40}. Correct it."
        )
    return numbers


class Categories(BaseModel):
    """One input per category. An unknown value leaves all of them at 0."""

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


class Codes(BaseModel):
    """One input: the category's position."""

    kind: Literal["codes"] = "codes"
    name: str
    categories: list[str]
    width: Literal[1] = 1

    def write(self, source: str, column: pd.Series, out: Array) -> None:
        out[:, 0] = positions(column, self.categories)


class Words(BaseModel):
    """A text's first `width` words, as numbers for an embedding."""

    kind: Literal["words"] = "words"
    name: str
    width: int

    def write(self, source: str, column: pd.Series, out: Array) -> None:
        """Fills each row of `out` from the left. The zeros that remain are padding."""
        for row, text in zip(out, column, strict=True):
            numbers = word_numbers(str(text), len(row))
            row[: len(numbers)] = numbers


Column = Numbers | Categories | Codes | Words


class Encoding(BaseModel):
    classes: list[str]
    columns: list[Column] = []
    """Empty for arrays."""

    @property
    def is_text(self) -> bool:
        return any(isinstance(column, Words) for column in self.columns)

    def names_of(self, inputs: Rows) -> list[str]:
        """The columns behind these inputs."""
        names = [column.name for column in self.columns for _ in range(column.width)]
        return [*dict.fromkeys(names[at] if names else str(at) for at in inputs)]

    def encode(self, data: Dataset) -> Records:
        if isinstance(data.features, pd.DataFrame):
            coded = {c.name: data.as_written(c.name) for c in self.columns if isinstance(c, Codes)}
            x = encode_table(data.name, data.features.assign(**coded), self.columns)
        elif data.features.dtype == object:
            raise InputError(f"{data.name}: its images differ in size. Resize them to one.")
        else:
            x = encode_array(data.features, flat_pixels=data.features.max() > 1)
        return Records(torch.from_numpy(x), torch.from_numpy(self.class_numbers(data)), data)

    def class_numbers(self, data: Dataset) -> Rows:
        y = positions(data.labels, self.classes)
        if (y < 0).any():
            unknown = some(map(spelling, data.labels[y < 0].unique()), 3)
            raise InputError(
                f"{data.name}: has the labels {unknown}, but the model's classes are "
                f"{some(self.classes)}. Check --label, and use the labels that training used."
            )
        return y


def encode_table(source: str, table: pd.DataFrame, columns: Sequence[Column]) -> Array:
    ends = np.cumsum([column.width for column in columns])
    check_values(source, len(table), ends[-1])
    x = np.zeros((len(table), ends[-1]), np.int64 if isinstance(columns[0], Words) else np.float32)
    for column, end in zip(columns, ends, strict=True):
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


def encode_array(x: Array, flat_pixels: bool = False) -> Array:
    """Images become `[records, channels, height, width]`, and uint8 images lie in [0, 1]."""
    is_bytes = x.dtype == np.uint8 and (x.ndim > 2 or flat_pixels)
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[3] in (1, 3, 4) and x.shape[1] not in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    if is_bytes:
        return np.asarray(np.divide(np.ascontiguousarray(x), 255, dtype=np.float32))
    return x.astype(np.float32, order="C")


def fit_classes(data: Dataset) -> list[str]:
    if data.labels.name == UNLABELLED:
        return UNLABELLED_CLASSES
    distinct = sorted(data.values(str(data.labels.name)).unique())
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
    if not isinstance(data.features, pd.DataFrame):
        return Encoding(classes=fit_classes(data))
    table = data.inputs(drop)
    columns = fit_columns(data.name, table)
    for column in columns:
        if table[column.name].isna().all():
            progress.note(f"Column {column.name!r} is empty, so the model learns nothing from it.")
        if isinstance(column, Categories):
            column.categories = commonest_spellings(table[column.name])
    return Encoding(classes=fit_classes(data), columns=columns)


def fit_columns(source: str, table: pd.DataFrame) -> list[Column]:
    """Standardised numbers and one-hot categories in the table's order, or one column of text."""
    columns: list[Column] = []
    for name in table.columns:
        column = table[name]
        if pd.api.types.is_numeric_dtype(column):
            mean, deviation = np.nan_to_num([column.mean(), column.std(ddof=0)])
            columns.append(Numbers(name=name, mean=mean, scale=deviation or 1, fill=mean))
            continue
        distinct = column.unique()
        if len(distinct) <= min(MOST_CATEGORIES, max(50, len(table) / 2)):
            columns.append(Categories(name=name, categories=sorted(distinct)))
            continue
        lengths = [len(word_numbers(text)) for text in distinct[:2000]]
        if np.mean([" " in text for text in distinct[:2000]]) < 0.5 or len(table.columns) > 1:
            raise InputError(
                f"{source}: column {name!r} has {len(distinct):,} distinct values. If it is an "
                f"identifier, use --drop {name!r}. If it is text, drop the other columns."
            )
        columns.append(Words(name=name, width=max(lengths)))
    return columns
