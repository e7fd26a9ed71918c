"""Bayesian softmax regression, whose weights are `[inputs + 1, classes]`."""

import math
from abc import abstractmethod

from torch import Tensor, nn

from fuaudit.arrays import Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.models.state import State
from fuaudit.simulation.families.base import Family, FamilyOptions


class Posterior(Family[FamilyOptions]):
    @property
    def shape(self) -> tuple[int, int]:
        return self.width + 1, self.classes

    def with_ones(self, rows: Rows, shift: Tensor | None = None) -> Tensor:
        return nn.functional.pad(self.inputs(rows, shift), (0, 1), value=1)

    @abstractmethod
    def draws(self, state: State) -> Tensor:
        """Weights, as `[draws, inputs + 1, classes]`. The same each time."""

    def predict(self, state: State, rows: Rows, shift: Tensor | None = None) -> Predictions:
        logs = logits_under(self.with_ones(rows, shift), self.draws(state)).log_softmax(2)
        predictive = logs.logsumexp(1) - math.log(logs.shape[1])
        return Predictions.from_logits(predictive.numpy(), self.labels(rows))


def logits_under(x: Tensor, draws: Tensor) -> Tensor:
    """`[records, draws, classes]`, in one matrix product."""
    return (x @ draws.transpose(0, 1).flatten(1)).view(len(x), len(draws), -1)
