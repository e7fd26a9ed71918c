"""Two twins of each record: one without what is particular to it, and one with twice as much.

A model that trained on a record learnt its particulars too, so its margin climbs from the plain
twin to the stark one. What it learnt from other records moves all three alike.
"""

import torch
from torch import Tensor

from fuaudit.arrays import Rows
from fuaudit.seeds import derive
from fuaudit.simulation.engine.learner import Learner

COMPONENTS = 256
DAMPING = 0.3
MOST_VALUES = 1 << 27


def particulars(learner: Learner, rows: Rows, public: Rows, seed: int) -> Tensor | None:
    """What the principal components of the `public` records leave unexplained of `rows`.

    None for words, which cannot be nudged, and for inputs too large to hold twice.
    """
    records = learner.records
    if not records.x.is_floating_point() or len(rows) * records.x[0].numel() > MOST_VALUES:
        return None
    known = records.x[public].flatten(1)
    mean = known.mean(0)
    known = known - mean
    with learner.seeded(derive(seed, "twins")):
        _, sizes, axes = torch.svd_lowrank(known, min(COMPONENTS, *known.shape))
    common = sizes.square() / (sizes.square() + DAMPING * known.square().sum(0).mean() + 1e-20)
    own = records.x[rows].flatten(1) - mean
    return own.addmm_(own @ axes * common, axes.T, alpha=-1).reshape(len(rows), *records.shape)
