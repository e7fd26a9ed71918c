"""Labels alone (after Choquette-Choo et al. 2021): a model that trained on a record keeps its
label under more noise. Both models get the same perturbed copies."""

import numpy as np
import torch

from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.evidence import Attack, Evidence, Models, Pair
from fuaudit.attacks.learning import learnt_scores
from fuaudit.data.records import Records

NOISE_LEVELS = (0.5, 1.5)
COPIES = 12


def stability(models: Models, rows: Rows) -> Floats:
    """The share of copies labelled rightly, by noise level (none first), before and after."""
    records, rng = models.engine.records, torch.Generator().manual_seed(models.seed)
    x, every = records.x[rows], np.arange(len(rows))
    copies = models.engine.on(Records(x.clone(), records.y[rows]))
    labels, spread = copies.labels(every), records.x[models.public].float().std(0)
    shares = np.zeros((len(rows), 1 + len(NOISE_LEVELS), 2))
    for at, level in enumerate((0, *NOISE_LEVELS)):
        count = COPIES if level else 1
        for _ in range(count):
            noise = torch.randn(x.shape, generator=rng).to(x.device)
            # Words cannot be nudged, so some are blanked.
            noisy = (
                x + level * spread * noise if x.is_floating_point() else x * (noise * level < 0.5)
            )
            copies.records.x.copy_(noisy)
            for side, state in enumerate((models.before, models.after)):
                shares[:, at, side] += (copies.logits(state, every).argmax(1) == labels) / count
    return shares.reshape(len(rows), -1)


def _features(evidence: Evidence, pair: Pair) -> Floats:
    shares = pair.measures[stability]
    fall = shares[:, ::2] - shares[:, 1::2]
    return np.hstack([shares, np.maximum(fall, 0), shares**2])


LABEL_ONLY = Attack(
    "label-only",
    "deletion",
    "How well each model keeps the label under noise",
    lambda evidence: learnt_scores(evidence, _features),
    probes=(stability,),
)
