"""The ways in which the user's records may have been fed to their model, the most usual first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import isqrt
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
from fuaudit.sources.detection.scaling import (
    FITTED,
    fitting_rows,
    one_each,
    rescale,
    scaling_of,
    thinned,
)
from fuaudit.sources.detection.sets import Sets

FITTED_VALUES = 1 << 24


@dataclass(frozen=True)
class Feeding:
    description: str
    """Empty where the records are fed as they are."""
    encode: Callable[[Rows], Tensor]
    width: int | None = None
    """Of a table's inputs. A model that refuses one feeding refuses all of that width."""


def feedings(sets: Sets, options: DataOptions) -> list[Feeding]:
    features, normalize = sets.data.features, options.normalize
    if isinstance(features, pd.DataFrame):
        table = TableFeedings(sets, options)
        return [*table.of(table.layouts())]
    if features.dtype == object:
        raise InputError(
            f"{sets.data.name}: the images differ in size. Resize them first, or by `attack "
            "--transform`."
        )
    scaling_of(normalize, lambda: encode_array(features[:2]))  # Refuses a bad one at once.
    fitted_on = thinned(fitting_rows(sets), FITTED_VALUES // features[0].size)
    return [
        Feeding(
            description, partial(_encode_array, features, pixels, normalize, fitted_on, arrange)
        )
        for description, pixels, arrange in _arrangements(features)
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
    """With whether rows of bytes are pixels."""
    yield "", False, lambda x: x
    if features.ndim > 2:
        yield "flattened", False, lambda x: x.flatten(1)
        yield "without a channel axis", False, lambda x: x.squeeze(1)
        yield "with the channels last", False, lambda x: x.movedim(1, -1)
        yield "flattened with the channels last", False, lambda x: x.movedim(1, -1).flatten(1)
        if features.ndim == 3:
            yield "with grey in three channels", False, lambda x: x.expand(-1, 3, -1, -1)
        return
    side, are_bytes = isqrt(features.shape[1]), features.dtype == np.uint8
    if are_bytes:
        yield "as pixels, divided by 255", True, lambda x: x
    if side**2 == features.shape[1]:
        yield "as square images", are_bytes, lambda x: x.view(-1, 1, side, side)


def _encode_array(
    features: Array,
    flat_pixels: bool,
    normalize: str | None,
    fitted_on: Rows,
    arrange: Callable[[Tensor], Tensor],
    rows: Rows,
) -> Tensor:
    scaling = scaling_of(normalize, lambda: encode_array(features[fitted_on], flat_pixels))
    x = rescale(encode_array(features[rows], flat_pixels), scaling)
    return arrange(torch.from_numpy(x)).contiguous()


class TableFeedings:
    """Numbers alone are fed as they are. With categories the model cannot have been fed the
    table, so the usual encodings and scalers are all tried."""

    def __init__(self, sets: Sets, options: DataOptions) -> None:
        self.sets, self.options, self.table = sets, options, sets.data.inputs(options.drop)
        self.columns = fit_columns(sets.data.name, self.table)
        self.encoder = _TableEncoder(sets.data.name, self.table)
        has_categories = any(isinstance(column, Categories) for column in self.columns)
        self.guesses_scaler = options.normalize is None and has_categories

    def layouts(self) -> list[Layout]:
        if self.options.columns:
            return [("as --columns lists", listed_layout(self.columns, Path(self.options.columns)))]
        # The encoder may have been fitted on the training records, and know no other category.
        tables = self.table, self.table.iloc[fitting_rows(self.sets)]
        found: list[list[Column]] = []
        for table, listed in product(tables, (commonest_spellings, lambda c: sorted(c.unique()))):
            vocabulary = with_categories(self.columns, table, listed)
            found += [vocabulary] * (vocabulary not in found)
        return [layout for vocabulary in found for layout in usual_layouts(vocabulary)]

    def of(self, layouts: Sequence[Layout]) -> Iterator[Feeding]:
        for (rows, scaled, numbers), (description, unscaled) in product(self._scalers, layouts):
            layout = [numbers.get(column.name, column) for column in unscaled]
            encode, width = partial(self.encoder.encode, layout), width_of(layout)
            yield (feeding := Feeding(description + scaled, encode, width))
            is_standardised = self.guesses_scaler or self.options.normalize == "standard"
            if description and not scaled and is_standardised:
                encode = partial(_standardised, feeding, thinned(rows, 20_000))
                description += ", numbers and categories all standardised"
                yield Feeding(description, encode, width)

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


def _standardised(feeding: Feeding, fitted_on: Rows, rows: Rows) -> Tensor:
    scaling = scaling_of("standard", feeding.encode(fitted_on).numpy)
    return torch.from_numpy(rescale(feeding.encode(rows).numpy(), scaling))


class _TableEncoder:
    """Dozens of layouts are tried on the same few records, and they share their columns."""

    def __init__(self, source: str, table: pd.DataFrame) -> None:
        self.source, self.table = source, table
        self.tried: dict[bytes, tuple[pd.DataFrame, dict[str, Array]]] = {}

    def encode(self, layout: list[Column], rows: Rows) -> Tensor:
        if len(rows) * width_of(layout) > FITTED_VALUES // 4:
            return torch.from_numpy(encode_table(self.source, self.table.iloc[rows], layout))
        if rows.tobytes() not in self.tried:
            self.tried[rows.tobytes()] = self.table.iloc[rows], {}
        table, encoded = self.tried[rows.tobytes()]
        names = [column.model_dump_json() for column in layout]
        for name, column in zip(names, layout, strict=True):
            if name not in encoded:
                encoded[name] = encode_table(self.source, table, [column])
        return torch.from_numpy(np.hstack([encoded[name] for name in names]))
