"""The scheme of a family that trains in its own way."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from fuaudit import progress
from fuaudit.models.state import State
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.families.base import Family
from fuaudit.simulation.federated.fedavg import Federation, Scheme
from fuaudit.simulation.federated.history import Listener, Round


@dataclass(frozen=True)
class OwnTraining(Scheme):
    name: ClassVar[str] = "own"

    def train(
        self, learner: Learner, federation: Federation, history: Listener | None = None
    ) -> Program[State]:
        assert isinstance(learner, Family)
        clients = [*federation.clients]
        shares = torch.tensor([*map(len, federation.clients.values())]) / len(federation.rows)
        for stage in learner.fit(federation):
            if history is not None and stage.kept:
                history.append(Round(stage.model, clients, shares, {}, stage.kept))
        progress.advance(len(federation.rows) * federation.epochs)
        yield from ()
        return stage.model
