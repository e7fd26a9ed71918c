"""Signals: what is measured of each record on a pair, beyond the two models' predictions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.table import Signal
from fuaudit.models.protocols import Batch, HasRecordWeights
from fuaudit.scoring.models import Models
from fuaudit.scoring.perturbations import noise
from fuaudit.scoring.server import over_rounds
from fuaudit.scoring.weight_change import weight_change
from fuaudit.seeds import derive
from fuaudit.simulation.engine.engine import network_of

NOISE_LEVELS = (0.5, 1.5)
COPIES = 12
Measure = Callable[[Models, Rows], Sequence[Floats]]
"""For each after model, `[records, measures]`."""


def stability(models: Models, rows: Rows) -> list[Floats]:
    """The share of noisy copies labelled rightly, by noise level (none first), before and after."""
    shares = np.zeros((len(rows), 1 + len(NOISE_LEVELS), 1 + len(models.afters)))
    for at, level in enumerate((0, *NOISE_LEVELS)):
        count = COPIES if level else 1
        for copy in range(count):
            shift = noise(models.records, rows, models.public, derive(models.seed, at, copy), level)
            for side, model in enumerate((models.before, *models.afters)):
                shares[:, at, side] += (
                    model.score_records(Batch(models.records, rows, shift)).utility / count
                )
    return [shares[..., [0, side]].reshape(len(rows), -1) for side in range(1, shares.shape[2])]


def record_weights(models: Models, rows: Rows) -> list[Floats]:
    """How far each record's own weights moved, and how its bias did."""
    before, *afters = (
        model.record_weights(Batch(models.records, rows))
        for model in (models.before, *models.afters)
        if isinstance(model, HasRecordWeights)
    )
    changes = (after - before for after in afters)
    return [torch.stack([(c.norm(dim=1) + 1e-6).log(), c[:, -1]], 1).numpy() for c in changes]


def _by_gradients(measure: Measure, models: Models, rows: Rows) -> Sequence[Floats]:
    return network_of(models.before).learner.within_memory(partial(measure, models, rows))


OF_EVERY_PAIR: dict[Signal, Measure] = {
    "weight change": partial(_by_gradients, weight_change),
    "rounds": partial(_by_gradients, over_rounds),
    "stability": stability,
    "record weights": record_weights,
}
"""The others are of the audited pair alone: see `target.py`."""
