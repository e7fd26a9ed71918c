"""Relabelling (Graves et al. 2021): train on the records under random wrong labels."""

import numpy as np
from pydantic import PositiveInt
from torch import Tensor, nn

from fuaudit.arrays import Rows
from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine.task import Program, Task
from fuaudit.simulation.unlearners.base import Averaged
from fuaudit.simulation.unlearners.blocks import by_row, like_training
from fuaudit.simulation.unlearners.deletion import Deletion, Need


def wrong_labels(labels: Rows, classes: int, rng: np.random.Generator) -> Rows:
    return (labels + rng.integers(1, classes, len(labels))) % classes


class Relabel(Averaged):
    name = "relabel"
    summary = "Trains on the records under random wrong labels, then runs recovery training"
    strength = "rate"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.LOCAL, Need.RETAINED})

    local_epochs: PositiveInt = 2
    rate: Rate = 0.3

    def edit_by(self, deletion: Deletion, holder: int) -> Program[State]:
        engine, forget, kept = deletion.engine, deletion.forgotten[holder], deletion.local(holder)
        seed, rows = derive(deletion.seed, "relabel", holder), np.concatenate([forget, kept])
        classes = engine.logits(deletion.before, forget[:1]).shape[1]
        wrong = wrong_labels(engine.labels(forget), classes, generator(seed))
        taught = by_row(engine, rows, np.concatenate([wrong, engine.labels(kept)]))

        def loss(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
            return nn.functional.cross_entropy(logits, taught[rows], reduction="none")

        recipe = like_training(deletion, self.rate, self.local_epochs)
        (model,) = yield [Task(deletion.before, rows, recipe, seed, loss)]
        return model
