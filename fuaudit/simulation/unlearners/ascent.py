"""Gradient ascent on the forgotten records, with optional recovery training."""

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.utils import get_total_norm

from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine.task import Program, Recipe, Task
from fuaudit.simulation.unlearners.base import Uploaded
from fuaudit.simulation.unlearners.blocks import ascending, mean_loss
from fuaudit.simulation.unlearners.deletion import Deletion, Need

BATCH = 256


def normalised(parameters: State, gradients: State, rows: Tensor) -> None:
    """Scales the gradient to the weights' norm. Ascent otherwise stalls, and then explodes."""
    size = get_total_norm([*parameters.values()])
    length = get_total_norm([*gradients.values()])
    for gradient in gradients.values():
        gradient.mul_(size / length.clamp_min(1e-30))


class Ascent(Uploaded):
    name = "ascent"
    summary = "Ascends the records' loss until it has risen enough. Recovery training is optional"
    strength = "loss_rise"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.RETAINED})

    step: Rate = 0.003
    loss_rise: float = Field(default=0.2, gt=0)
    most_steps: PositiveInt = 60
    heal_rounds: NonNegativeInt = 0

    def edit(self, deletion: Deletion) -> Program[State]:
        engine, model = deletion.engine, deletion.before
        forget = np.concatenate(list(deletion.forgotten.values()))
        rng = generator(deletion.seed, "ascent")
        watched, recipe = rng.permutation(forget)[:BATCH], Recipe(lr=self.step, batch_size=BATCH)

        enough = mean_loss(engine, model, watched) + self.loss_rise
        for step in range(self.most_steps):
            rows, seed = rng.permutation(forget)[:BATCH], derive(deletion.seed, "ascent", step)
            (model,) = yield [Task(model, rows, recipe, seed, ascending, normalised)]
            if not mean_loss(engine, model, watched) < enough:
                break
        return model
