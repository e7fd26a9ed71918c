"""EG-FedUnlearn (Ghannam and Mahareek 2025): give back each record's own gradients.

This follows the paper's prose. The result is not the retrained model, as the paper claims, since
the other records' later gradients depended on these.
"""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeInt

from fuaudit.arrays import Floats, Rows
from fuaudit.models.state import State
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Credit, Program, Task
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.base import Uploaded
from fuaudit.simulation.unlearners.blocks import by_row, replay
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Eg(Uploaded):
    name = "eg"
    summary = "Replays training, and gives back the records' own gradients"
    needs = frozenset({Need.BEFORE, Need.GLOBALS, Need.FORGOTTEN, Need.LOCAL, Need.RETAINED})

    heal_rounds: NonNegativeInt = 0

    def shares(self, engine: Engine, rows: Rows) -> Floats:
        """How much of each record's gradients is given back."""
        return np.ones(len(rows))

    def edit(self, deletion: Deletion) -> Program[State]:
        engine, rows = deletion.engine, deletion.forgotten_rows
        shares = by_row(engine, rows, self.shares(engine, rows))

        def watched(task: Task) -> tuple[Task, State]:
            credit = Credit(shares)
            return replace(task, credit=credit), credit.total

        return replay(deletion, watched, deletion.recipe.lr)

    def obstacle(self, engine: Engine, federation: Federation) -> str | None:
        recipe = federation.recipe
        if recipe.optimizer != "sgd" or recipe.momentum or recipe.clip:
            return "needs plain SGD, in which each record has its own part of a step"
        return None
