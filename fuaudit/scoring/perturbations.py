"""Perturbed copies of records, as what to add to their inputs."""

import torch
from torch import Tensor

from fuaudit.arrays import Rows
from fuaudit.data.records import Records
from fuaudit.seeds import derive
from fuaudit.simulation.engine.devices import seeded

COMPONENTS = 256
DAMPING = 0.3
MOST_VALUES = 1 << 27
NOISE_STOCK = 512


def pca_residuals(records: Records, rows: Rows, public: Rows, seed: int) -> Tensor | None:
    """What the principal components of the `public` records leave unexplained of `rows`.

    A model that trained on a record learnt its residual too, so its margin climbs from the copy
    without it to the copy with twice as much. What it learnt from others moves all three alike.
    None for words, which cannot be shifted, and for inputs too large to hold twice.
    """
    if not records.x.is_floating_point() or len(rows) * records.x[0].numel() > MOST_VALUES:
        return None
    known = records.x[public].flatten(1)
    mean = known.mean(0)
    known = known - mean
    with seeded(derive(seed, "twins"), known.device):
        _, sizes, axes = torch.svd_lowrank(known, min(COMPONENTS, *known.shape))
    common = sizes.square() / (sizes.square() + DAMPING * known.square().sum(0).mean() + 1e-20)
    x = records.x[rows].flatten(1) - mean
    return x.addmm_(x @ axes * common, axes.T, alpha=-1).reshape(len(rows), *records.shape)


def noise(records: Records, rows: Rows, public: Rows, seed: int, level: float = 1) -> Tensor:
    """For one noisy copy of each record. Words cannot be shifted, so some are blanked."""
    rng = torch.Generator().manual_seed(seed)
    # Drawing noise is slower than a small model, so the records share a stock of it.
    stock = torch.randn(min(len(rows), NOISE_STOCK), *records.shape, generator=rng)
    stock = stock.to(records.x.device)
    picks = torch.arange(len(rows), device=stock.device) % len(stock)
    if not records.x.is_floating_point():
        return -records.x[rows] * (level * stock >= 0.5)[picks]
    return stock.mul_(level * records.x[public[:NOISE_STOCK]].std(0))[picks]
