"""Gradient ascent on the forgotten records, the commonest shortcut, with optional healing."""

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from fuaudit.engine.task import Program, Recipe, Task
from fuaudit.federated.fedavg import Federation
from fuaudit.models.state import State
from fuaudit.seeds import derive, generator
from fuaudit.unlearners.base import Deletion, Need, Unlearner

BATCH = 256


def ascending(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
    return -nn.functional.cross_entropy(logits, labels, reduction="none")


def normalised(parameters: State, gradients: State) -> None:
    """Makes the rate a share of the weights' length: ascent otherwise stalls, and then explodes."""
    size, length = (
        torch.nn.utils.get_total_norm(list(t.values())) for t in (parameters, gradients)
    )
    for gradient in gradients.values():
        gradient.mul_(size / length.clamp_min(1e-30))


class Ascent(Unlearner):
    name = "ascent"
    summary = "Climbs the loss on the records until it has risen enough, then heals if asked"
    actor = "target"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.RETAINED})

    step: float = Field(default=0.003, gt=0)
    loss_rise: float = Field(default=0.2, gt=0)
    most_steps: PositiveInt = 60
    heal_rounds: NonNegativeInt = 0

    def unlearn(self, deletion: Deletion) -> Program[State]:
        engine, model = deletion.engine, deletion.before
        forget, rng = (
            np.concatenate(list(deletion.forgotten.values())),
            generator(deletion.seed, "ascent"),
        )
        watched, recipe = rng.permutation(forget)[:BATCH], Recipe(lr=self.step, batch_size=BATCH)

        def loss(state: State) -> float:
            return float(np.logaddexp(0, -engine.margins(state, watched)).mean())

        enough = loss(model) + self.loss_rise
        for step in range(self.most_steps):
            rows, seed = rng.permutation(forget)[:BATCH], derive(deletion.seed, "ascent", step)
            (model,) = yield [Task(model, rows, recipe, seed, ascending, normalised)]
            if not loss(model) < enough:
                break
        return (yield from deletion.heal(model, self.heal_rounds))

    def epochs(self, federation: Federation) -> float:
        return federation.continued(self.heal_rounds).epochs
