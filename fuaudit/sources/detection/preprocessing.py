"""Candidates for the preprocessing that an external model was trained with, commonest first."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fuaudit.arrays import Array, Rows
from fuaudit.data.cells import commonest_spellings
from fuaudit.data.encoding import (
    Categories,
    Column,
    Numbers,
    encode_array,
    encode_table,
    fit_columns,
)
from fuaudit.errors import InputError
from fuaudit.settings import DataOptions
from fuaudit.sources.detection.layouts import (
    Layout,
    listed_layout,
    usual_layouts,
    width_of,
    with_categories,
)
from fuaudit.sources.detection.scaling import FITTED, fitting_rows, one_each, rescale, scaling_of
from fuaudit.sources.detection.sets import Sets

FITTED_VALUES = 1 << 24


@dataclass(frozen=True)
class Preprocessing:
    description: str
    """Empty where the records are fed as they are."""
    encode: Callable[[Rows], Tensor]
    width: int | None = None
    """For a table, the number of inputs. A model that refuses one refuses all of that width."""


def preprocessing_candidates(sets: Sets, options: DataOptions) -> list[Preprocessing]:
    features, normalize = sets.data.features, options.normalize
    if isinstance(features, pd.DataFrame):
        table = TableCandidates(sets, options)
        return [*table.of(table.layouts())]
    if features.dtype == object:
        raise InputError(
            f"{sets.data.name}: the images differ in size. Resize them first, or by `attack "
            "--transform`."
        )
    scaling_of(normalize, lambda: encode_array(features[:2]))  # Refuses a bad one at once.
    fitted_on = _thinned(fitting_rows(sets), FITTED_VALUES // features[0].size)

    def encode(flat_pixels: bool, arrange: Callable[[Tensor], Tensor], rows: Rows) -> Tensor:
        scaling = scaling_of(normalize, lambda: encode_array(features[fitted_on], flat_pixels))
        x = rescale(encode_array(features[rows], flat_pixels), scaling)
        return arrange(torch.from_numpy(x)).contiguous()

    return [
        Preprocessing(description, partial(encode, flat_pixels, arrange))
        for description, flat_pixels, arrange in _arrangements(features)
    ]


def other_normalisations(sets: Sets) -> list[str]:
    """What a user may have left out of `--normalize`."""
    features = sets.data.features
    if isinstance(features, pd.DataFrame):
        return ["0,1", *FITTED]
    if features.dtype == np.uint8 or features.ndim > 2:
        colours = encode_array(features[:1]).shape[1] == 3
        return ["0,1", "standard", "0.5,0.5", "0,255", "0,0.00392157", *["imagenet"] * colours]
    return ["0,1", *FITTED, "0,255", "0.1307,0.3081", "0.5,0.5"]


def _arrangements(features: Array) -> Iterator[tuple[str, bool, Callable[[Tensor], Tensor]]]:
    """Each as its description, whether flat uint8 rows are pixels, and how it reshapes a batch."""
    yield "", False, lambda x: x
    if features.ndim > 2:
        yield "flattened", False, lambda x: x.flatten(1)
        yield "without a channel axis", False, lambda x: x.squeeze(1)
        yield "with the channels last", False, lambda x: x.movedim(1, -1)
        yield "flattened with the channels last", False, lambda x: x.movedim(1, -1).flatten(1)
        if features.ndim == 3:
            yield "with grey in three channels", False, lambda x: x.expand(-1, 3, -1, -1)
        return
    side, are_bytes = math.isqrt(features.shape[1]), features.dtype == np.uint8
    if are_bytes:
        yield "as pixels, divided by 255", True, lambda x: x
    if side**2 == features.shape[1]:
        yield "as square images", are_bytes, lambda x: x.view(-1, 1, side, side)


def _thinned(rows: Rows, most: int) -> Rows:
    return rows[:: math.ceil(len(rows) / max(most, 100))]


class TableCandidates:
    """The preprocessing candidates for a table. One of numbers alone is used as it is. One with
    categories must have been encoded, so the common encodings and scalers are all tried."""

    def __init__(self, sets: Sets, options: DataOptions) -> None:
        self.sets, self.options, self.table = sets, options, sets.data.inputs(options.drop)
        self.columns = fit_columns(sets.data.name, self.table)
        self._encoded: dict[bytes, tuple[pd.DataFrame, dict[str, Array]]] = {}
        self.categorical = [c.name for c in self.columns if isinstance(c, Categories)]
        self.guesses_scaler = options.normalize is None and bool(self.categorical)

    def vocabulary(self, table: pd.DataFrame, listed: Callable[..., list[str]]) -> list[Column]:
        """The columns, with the categories that `listed` finds in each column of `table`."""
        lists = {name: listed(table[name]) for name in self.categorical}
        return with_categories(self.columns, lists)

    def layouts(self) -> list[Layout]:
        if self.options.columns:
            return [("as --columns lists", listed_layout(self.columns, Path(self.options.columns)))]
        # The encoder may have been fitted on the training records, and know no other category.
        tables = self.table, self.table.iloc[fitting_rows(self.sets)]
        found: list[list[Column]] = []
        for table, listed in product(tables, (commonest_spellings, lambda c: sorted(c.unique()))):
            vocabulary = self.vocabulary(table, listed)
            found += [vocabulary] * (vocabulary not in found)
        return [layout for vocabulary in found for layout in usual_layouts(vocabulary)]

    def of(self, layouts: Sequence[Layout]) -> Iterator[Preprocessing]:
        for (rows, scaled, numbers), (description, unscaled) in product(self._scalers, layouts):
            layout = [numbers.get(column.name, column) for column in unscaled]
            encode, width = partial(self._encode, layout), width_of(layout)
            yield (preprocessing := Preprocessing(description + scaled, encode, width))
            is_standardised = self.guesses_scaler or self.options.normalize == "standard"
            if description and not scaled and is_standardised:
                encode = partial(_standardised, preprocessing, _thinned(rows, 20_000))
                description += ", numbers and categories all standardised"
                yield Preprocessing(description, encode, width)

    @cached_property
    def _scalers(self) -> list[tuple[Rows, str, dict[str, Column]]]:
        """The records that each is fitted on, its description, and the columns that it scales."""
        numbers = {column.name: column for column in self.columns if isinstance(column, Numbers)}
        kinds = [(self.options.normalize, fitting_rows(self.sets), "")]
        if self.guesses_scaler and numbers:
            samples = {len(rows): rows for rows in (kinds[0][1], np.arange(len(self.table)))}
            kinds += [
                (kind, rows, f", numbers scaled ({kind}) as on {count:,} records")
                for kind, (count, rows) in product(FITTED, samples.items())
            ]
        scalers = []
        for kind, rows, description in kinds:
            scaling = scaling_of(kind, partial(self.table[[*numbers]].iloc[rows].to_numpy, float))
            means, scales = (one_each(values, len(numbers)) for values in scaling)
            scaled: dict[str, Column] = {
                name: column.model_copy(update={"mean": mean, "scale": scale})
                for (name, column), mean, scale in zip(numbers.items(), means, scales, strict=True)
            }
            scalers.append((rows, description, scaled))
        return scalers

    def _encode(self, layout: list[Column], rows: Rows) -> Tensor:
        """Caches each column: dozens of layouts are tried on the same few records."""
        source = self.sets.data.name
        if len(rows) * width_of(layout) > FITTED_VALUES // 4:
            return torch.from_numpy(encode_table(source, self.table.iloc[rows], layout))
        if rows.tobytes() not in self._encoded:
            self._encoded[rows.tobytes()] = self.table.iloc[rows], {}
        table, encoded = self._encoded[rows.tobytes()]
        names = [column.model_dump_json() for column in layout]
        for name, column in zip(names, layout, strict=True):
            if name not in encoded:
                encoded[name] = encode_table(source, table, [column])
        return torch.from_numpy(np.hstack([encoded[name] for name in names]))


def _standardised(preprocessing: Preprocessing, fitted_on: Rows, rows: Rows) -> Tensor:
    scaling = scaling_of("standard", preprocessing.encode(fitted_on).numpy)
    return torch.from_numpy(rescale(preprocessing.encode(rows).numpy(), scaling))
