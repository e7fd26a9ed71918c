"""Labels alone (after Choquette-Choo et al. 2021): a model that trained on a record keeps its
label under more noise. Both models get the same perturbed copies."""

import numpy as np
import torch

from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.evidence import Attack, Evidence, Models, Pair
from fuaudit.attacks.learning import learnt_scores
from fuaudit.data.records import Records
from fuaudit.seeds import derive

NOISE_LEVELS = (0.5, 1.5)
COPIES = 12
NOISE_STOCK = 512


def perturbation(
    records: Records, rows: Rows, public: Rows, seed: int, level: float = 1
) -> torch.Tensor:
    """What to add for one noisy copy. Words cannot be nudged, so some are blanked."""
    rng = torch.Generator().manual_seed(seed)
    # Drawing noise is slower than a small model, so the records share a stock of it.
    stock = torch.randn(min(len(rows), NOISE_STOCK), *records.shape, generator=rng).to(
        records.x.device
    )
    picks = torch.arange(len(rows), device=stock.device) % len(stock)
    if not records.x.is_floating_point():
        return -records.x[rows] * (level * stock >= 0.5)[picks]
    return stock.mul_(level * records.x[public[:NOISE_STOCK]].std(0))[picks]


def stability(models: Models, rows: Rows) -> list[Floats]:
    """The share of copies labelled rightly, by noise level (none first), before and after."""
    learner = models.learner
    shares = np.zeros((len(rows), 1 + len(NOISE_LEVELS), 1 + len(models.afters)))
    for at, level in enumerate((0, *NOISE_LEVELS)):
        count = COPIES if level else 1
        for copy in range(count):
            nudge = perturbation(
                learner.records, rows, models.public, derive(models.seed, at, copy), level
            )
            for side, state in enumerate((models.before, *models.afters)):
                shares[:, at, side] += learner.predict(state, rows, nudge).utility / count
    return [shares[..., [0, side]].reshape(len(rows), -1) for side in range(1, shares.shape[2])]


def _features(evidence: Evidence, pair: Pair) -> Floats:
    shares = pair.measures[stability]
    fall = shares[:, ::2] - shares[:, 1::2]
    return np.hstack([shares, np.maximum(fall, 0), shares**2])


LABEL_ONLY = Attack(
    "label-only",
    "deletion",
    "How well each model keeps the label under noise",
    lambda evidence: learnt_scores(evidence, _features),
    needs=("shadows", "posteriors"),
    probes=(stability,),
)
