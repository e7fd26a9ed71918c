"""S2U (Gao et al. 2022): in a last round, scale the client's part down and the others' up."""

from dataclasses import replace

import torch
from pydantic import Field, NonNegativeInt

from fuaudit.data.requests import Scope
from fuaudit.models.state import State, moved, only
from fuaudit.seeds import derive
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation, one_round
from fuaudit.simulation.unlearners.base import WithRecovery
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class S2U(WithRecovery):
    name = "s2u"
    summary = "Scales the client's contribution down in a last round, then runs recovery training"
    actor = "server, all clients"
    needs = frozenset({Need.BEFORE, Need.GLOBALS, Need.FORGOTTEN, Need.RETAINED})
    scopes = frozenset({Scope.CLIENT})

    target_scale: float = Field(default=0.1, ge=0, le=1)
    others_scale: float = Field(default=1, ge=1)
    enabled_at: float = Field(default=0.5, ge=0, le=1)
    """Contributions count from the global model at this share of the rounds."""
    heal_rounds: NonNegativeInt = 2

    def edit(self, deletion: Deletion) -> Program[State]:
        before, history = deletion.before, deletion.history
        clients = dict(sorted({**deletion.retained.clients, **deletion.forgotten}.items()))
        seed = derive(deletion.seed, "s2u")
        everyone = replace(deletion.retained, clients=clients, participation=1, seed=seed)
        last = yield from one_round(everyone, before, len(history))
        deletion.tally.append(last)

        names = deletion.engine.architecture.trained_names
        origin = only(history[round(self.enabled_at * (len(history) - 1))].model, names)
        leaving = deletion.holders
        scales = [self.target_scale if c in leaving else self.others_scale for c in last.clients]
        contributions = {name: last.updates[name] + before[name] - t for name, t in origin.items()}
        return last.model | moved(origin, contributions, last.weights * torch.tensor(scales))

    def epochs(self, federation: Federation) -> float:
        return super().epochs(federation) + federation.recipe.epochs
