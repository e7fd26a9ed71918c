"""The ways in which the user's records may have been fed to their model, the most usual first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fuaudit.arrays import Array, Rows
from fuaudit.data.encoding import (
    Categories,
    Column,
    Numbers,
    encode_array,
    encode_table,
    fit_columns,
    without_columns,
)
from fuaudit.errors import InputError
from fuaudit.intake.layouts import listed_layout, usual_layouts
from fuaudit.intake.sets import Sets
from fuaudit.settings import DataOptions
from fuaudit.usercode import running

IMAGENET = "0.485,0.456,0.406,0.229,0.224,0.225"
FITTED = ("standard", "min-max")
FITTED_VALUES = 1 << 24
Transform = Callable[[Any], Any]


@dataclass(frozen=True)
class Feeding:
    description: str
    """Empty where the records are fed as they are."""
    encode: Callable[[Rows], Tensor]


def feedings(sets: Sets, options: DataOptions) -> list[Feeding]:
    features, normalize = sets.data.features, options.normalize
    if isinstance(features, pd.DataFrame):
        return list(
            _of_table(sets, without_columns(sets.data.name, features, options.drop), options)
        )
    if features.dtype == object:
        raise InputError(
            f"{sets.data.name}: the images differ in size. Resize them by --transform."
        )
    _scaling(normalize, lambda: encode_array(features[:2]))  # Refuses a bad one at once.
    fitted_on = _thinned(_fitted_on(sets), FITTED_VALUES // features[0].size)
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


def _fitted_on(sets: Sets) -> Rows:
    """Scalers are usually fitted on the training records. Failing those, all records serve."""
    return sets.seen if len(sets.rows["retain"]) else np.arange(len(sets.data))


def _thinned(rows: Rows, most: int) -> Rows:
    return rows[:: -(-len(rows) // max(most, 100))]


def _scaling(normalize: str | None, sample: Callable[[], Array]) -> tuple[Array, Array]:
    """What to subtract and to divide by: one number each, or one per channel or column."""
    if normalize in FITTED:
        x = sample()
        axes = (0, *range(2, x.ndim))
        low, high = np.nanmin(x, axes), np.nanmax(x, axes)
        mean, scale = low, high - low
        if normalize == "standard":
            mean, scale = np.nanmean(x, axes, np.float64), np.nanstd(x, axes, np.float64)
        return np.nan_to_num(mean), np.where(scale > 0, scale, 1)
    text = IMAGENET if normalize == "imagenet" else normalize or "0,1"
    numbers = pd.to_numeric(pd.Series(text.split(",")), errors="coerce").to_numpy(float)
    mean, scale = np.array_split(numbers, 2)
    if len(mean) != len(scale) or not np.isfinite(numbers).all() or (scale <= 0).any():
        raise InputError(
            f"--normalize {normalize}: give MEAN,STD, or all the means and then all the "
            "deviations, or standard, min-max or imagenet."
        )
    return mean, scale


def _one_each(numbers: Array, columns: int) -> Array:
    if len(numbers) not in (1, columns):
        raise InputError(
            f"--normalize: has {len(numbers)} means for {columns} channels or columns. "
            "Give one, or one for each."
        )
    return np.broadcast_to(numbers, columns)


def _scaled(x: Array, scaling: tuple[Array, Array]) -> Array:
    mean, scale = (_one_each(own, x.shape[1]).reshape(-1, *[1] * (x.ndim - 2)) for own in scaling)
    x -= mean.astype(np.float32)
    x /= scale.astype(np.float32)
    return x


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
    scaling = _scaling(normalize, lambda: encode_array(features[fitted_on], flat_pixels))
    x = _scaled(encode_array(features[rows], flat_pixels), scaling)
    return arrange(torch.from_numpy(x)).contiguous()


def _of_table(sets: Sets, table: pd.DataFrame, options: DataOptions) -> Iterator[Feeding]:
    """Numbers alone are fed as they are. With categories the model cannot have been fed the
    table, so the usual encodings and scalers are all tried."""
    columns, normalize = fit_columns(sets.data.name, table), options.normalize
    numbers = [column.name for column in columns if isinstance(column, Numbers)]
    guess = normalize is None and any(isinstance(column, Categories) for column in columns)
    scalers = [(normalize, _fitted_on(sets), "")]
    if guess and numbers:
        samples = {len(rows): rows for rows in (_fitted_on(sets), np.arange(len(table)))}
        scalers += [
            (kind, rows, f", numbers scaled ({kind}) as on {count:,} records")
            for kind, (count, rows) in product(FITTED, samples.items())
        ]
    # The encoder may have been fitted on the training records, and know no other category.
    trained = table.iloc[_fitted_on(sets)]
    narrower = [
        Categories(name=c.name, categories=sorted(trained[c.name].unique()))
        if isinstance(c, Categories)
        else c
        for c in columns
    ]
    vocabularies = [columns] if options.columns or narrower == columns else [columns, narrower]
    for (kind, rows, scaled), vocabulary in product(scalers, vocabularies):
        scaling = _scaling(kind, partial(table[numbers].iloc[rows].to_numpy, float))
        means, scales = (_one_each(values, len(numbers)) for values in scaling)
        own = {n: {"mean": m, "scale": s} for n, m, s in zip(numbers, means, scales, strict=True)}
        rescaled = [column.model_copy(update=own.get(column.name, {})) for column in vocabulary]
        layouts = usual_layouts(rescaled)
        if options.columns:
            layouts = iter([("as --columns lists", listed_layout(rescaled, Path(options.columns)))])
        for description, layout in layouts:
            encode = partial(_encode_table, sets.data.name, table, layout)
            yield (feeding := Feeding(description + scaled, encode))
            if description and not scaled and (guess or normalize == "standard"):
                encode = partial(_standardised, feeding, _thinned(rows, 20_000))
                yield Feeding(f"{description}, numbers and categories all standardised", encode)


def _standardised(feeding: Feeding, fitted_on: Rows, rows: Rows) -> Tensor:
    scaling = _scaling("standard", feeding.encode(fitted_on).numpy)
    return torch.from_numpy(_scaled(feeding.encode(rows).numpy(), scaling))


def _encode_table(source: str, table: pd.DataFrame, layout: list[Column], rows: Rows) -> Tensor:
    return torch.from_numpy(encode_table(source, table.iloc[rows], layout))


def transformed(
    sets: Sets, drop: Sequence[str], normalize: str | None, transform: Transform
) -> Feeding:
    """The user's function gets every record in one call, so it cannot be refitted per set."""
    features = sets.data.features

    def apply(rows: Rows) -> Tensor:
        with running("--transform"):
            if isinstance(features, pd.DataFrame):
                table = without_columns(sets.data.name, features, drop).iloc[rows]
                return _tensor(transform(_as_pandas_reads_it(table)))
            batches = (
                [features[rows]] if features.dtype != object else [x[None] for x in features[rows]]
            )
            inputs = [
                torch.from_numpy(b) if b.dtype.kind == "i" else torch.from_numpy(encode_array(b))
                for b in batches
            ]
            return torch.cat([_tensor(transform(batch)) for batch in inputs])

    every = np.arange(len(sets.data))
    x = apply(every)
    if len(x) != len(every) or not x.isfinite().all():
        raise InputError(
            f"--transform: gave {len(x):,} records for {len(every):,}, or NaN values. "
            "Return one finite row per record, in order."
        )
    if not torch.allclose(apply(every[:2000]), apply(every[:2000]), equal_nan=True):
        raise InputError(
            "--transform: gives another result each time. Switch its augmentation off."
        )
    if normalize:
        x = torch.from_numpy(
            _scaled(x.float().numpy(), _scaling(normalize, x[_fitted_on(sets)].numpy))
        )
    return Feeding("through --transform", lambda rows: x[rows])


def _as_pandas_reads_it(table: pd.DataFrame) -> pd.DataFrame:
    whole = [name for name in table.select_dtypes("number") if (table[name] % 1 == 0).all()]
    return table.astype(dict.fromkeys(whole, "int64")).replace("", np.nan).reset_index(drop=True)


def _tensor(values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        values = torch.tensor(array.astype(np.float32) if array.dtype == object else array)
    tensor: Tensor = values.detach().cpu()
    return tensor.float() if tensor.is_floating_point() or tensor.dtype == torch.bool else tensor
