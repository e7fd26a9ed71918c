"""Rapid retraining (Y. Liu et al. 2022): retrain with Newton-like steps, by the diagonal Fisher.

This follows the paper. The authors' code uses AdaHessian in its place.
"""

import math
from dataclasses import replace

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.per_record import fisher
from fuaudit.simulation.engine.task import Program, Recipe, Task
from fuaudit.simulation.federated.fedavg import Federation, fedavg
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need

DECAYS = 0.9, 0.999


class RapidRetrain(Unlearner):
    name = "rapid-retrain"
    summary = "Trains again in fewer rounds, with steps scaled by the diagonal Fisher"
    actor = "all clients"
    needs = frozenset({Need.RETAINED})

    lr: Rate = 0.001
    damping: PositiveFloat = 0.001
    round_share: float = Field(default=0.25, gt=0, le=1)

    def unlearn(self, deletion: Deletion) -> Program[State]:
        engine, federation = deletion.engine, self._shortened(deletion.retained)

        def by_fisher(task: Task, number: int, client: int) -> Task:
            return replace(task, gradient_rule=FisherSteps(engine, task.start, self.damping))

        trained = federation.recipe
        recipe = Recipe(lr=self.lr, epochs=trained.epochs, batch_size=trained.batch_size)
        federation = replace(federation, recipe=recipe, local_rule=by_fisher)
        return fedavg(federation, engine.initial(federation.initial_seed), deletion.tally)

    def _shortened(self, federation: Federation) -> Federation:
        if federation.rounds > 1:
            return replace(federation, rounds=math.ceil(self.round_share * federation.rounds))
        epochs = math.ceil(self.round_share * federation.recipe.epochs)
        return replace(federation, recipe=replace(federation.recipe, epochs=epochs))

    def epochs(self, federation: Federation) -> float:
        return self._shortened(federation).epochs


class FisherSteps:
    """Adam-like steps: average(gradient) / (sqrt(average(Fisher diagonal ** 2)) + damping)."""

    def __init__(self, engine: Engine, start: State, damping: float) -> None:
        self.engine, self.start, self.damping, self.steps = engine, start, damping, 0
        self.averages: dict[str, tuple[Tensor, Tensor]] = {}

    def __call__(self, parameters: State, gradients: State, rows: Tensor) -> None:
        diagonal = fisher(self.engine, self.start | parameters, rows)
        self.steps += 1
        first, second = (1 - decay**self.steps for decay in DECAYS)
        for name, gradient in gradients.items():
            if name not in self.averages:
                self.averages[name] = torch.zeros_like(gradient), torch.zeros_like(gradient)
            mean, square = self.averages[name]
            mean.lerp_(gradient, 1 - DECAYS[0])
            # A square that underflows would slow every later step many times over.
            square.lerp_(diagonal[name].clamp_min_(1e-12).square_(), 1 - DECAYS[1])
            scale = square.sqrt().mul_(first / second**0.5).add_(first * self.damping)
            torch.div(mean, scale, out=gradient)
