"""Scaling the inputs as `--normalize` says."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from fuaudit.arrays import Array, Rows
from fuaudit.errors import InputError
from fuaudit.sources.detection.sets import Sets

IMAGENET = "0.485,0.456,0.406,0.229,0.224,0.225"
FITTED = ("standard", "min-max")


def fitting_rows(sets: Sets) -> Rows:
    """Scalers are usually fitted on the training records. Failing those, all records serve."""
    return sets.seen if len(sets.rows["retain"]) else np.arange(len(sets.data))


def scaling_of(normalize: str | None, sample: Callable[[], Array]) -> tuple[Array, Array]:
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


def one_each(numbers: Array, columns: int) -> Array:
    if len(numbers) not in (1, columns):
        raise InputError(
            f"--normalize: has {len(numbers)} means for {columns} channels or columns. "
            "Give one, or one for each."
        )
    return np.broadcast_to(numbers, columns)


def rescale(x: Array, scaling: tuple[Array, Array]) -> Array:
    mean, scale = (one_each(part, x.shape[1]).reshape(-1, *[1] * (x.ndim - 2)) for part in scaling)
    x -= mean.astype(np.float32)
    x /= scale.astype(np.float32)
    return x
