"""SGA-EWC (L. Wu et al. 2022): ascend the records' loss, holding on to the weights that matter."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.seeds import derive
from fuaudit.simulation.engine.per_record import fisher
from fuaudit.simulation.engine.task import Program, Recipe, Task
from fuaudit.simulation.unlearners.base import Averaged
from fuaudit.simulation.unlearners.blocks import ascend, ascending
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class SgaEwc(Averaged):
    name = "sga-ewc"
    summary = "Ascends the records' loss, with a Fisher-weighted penalty on drift"
    strength = "loss_rise"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.LOCAL, Need.RETAINED})

    lr: Rate = 0.03
    penalty: NonNegativeFloat = 100
    most_epochs: PositiveInt = 5
    loss_rise: PositiveFloat = 0.1
    """Ascent has no end of its own, so it stops once the loss has risen by this much."""
    heal_rounds: NonNegativeInt = 0

    def edit_by(self, deletion: Deletion, holder: int) -> Program[State]:
        engine, before, forget = deletion.engine, deletion.before, deletion.forgotten[holder]
        # A client that leaves has no other records to judge the weights by.
        kept = deletion.local(holder) if holder in deletion.staying else forget
        stiffness = fisher(engine, before, torch.as_tensor(kept, device=engine.device))
        # An implicit step on the penalty, which stays stable however stiff it is.
        pulls = {name: 1 - 1 / (1 + self.lr * self.penalty * f) for name, f in stiffness.items()}

        def held_back(parameters: State, rows: Tensor) -> None:
            for name, tensor in parameters.items():
                tensor.lerp_(before[name], pulls[name])

        seed = derive(deletion.seed, "sga-ewc", holder)
        recipe = Recipe(lr=self.lr, batch_size=deletion.recipe.batch_size)
        start = Task(before, forget, recipe, seed, ascending, projection=held_back)
        return ascend(engine, start, self.most_epochs, self.loss_rise)
