"""A pair's models, for as long as they are in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from fuaudit.arrays import Rows
from fuaudit.data.records import Records
from fuaudit.models.protocols import HasWeights, Model
from fuaudit.models.state import State, relative_distance
from fuaudit.simulation.engine.alignment import aligned
from fuaudit.simulation.engine.engine import Engine, Network, network_of
from fuaudit.simulation.federated.history import History


@dataclass(frozen=True)
class Models:
    records: Records
    before: Model
    afters: Sequence[Model]
    """Several share the work on one before model."""
    history: History | None
    public: Rows
    """Records of the attacker's own, to estimate statistics from."""
    seed: int

    @cached_property
    def comparable(self) -> tuple[Engine, State, list[State]]:
        """Networks' weights with no parametrisation, and with their units in the same order."""
        engine = network_of(self.before).learner
        before, *afters = map(engine.architecture.plain_state, self._weights)
        return (
            engine.plain,
            before,
            [aligned(engine.plain.module, before, after) for after in afters],
        )

    @property
    def _weights(self) -> list[State]:
        return [
            {name: torch.as_tensor(values) for name, values in model.weights.items()}
            for model in (self.before, *self.afters)
            if isinstance(model, HasWeights)
        ]

    @property
    def distances(self) -> list[float]:
        """Where the weights are hidden, nothing shows that the edit was more than a small one."""
        if isinstance(self.before, Network):
            _, before, afters = self.comparable
        elif len(weights := self._weights) > len(self.afters):
            before, *afters = weights
        else:
            return [0] * len(self.afters)
        return [relative_distance(before, after) for after in afters]
