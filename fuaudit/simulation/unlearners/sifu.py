"""SIFU (Fraboni et al. 2024): go back to where noise can mask the client, add it, and retrain.

Its bound on the client's effect is proven only for convex losses, so it gives no certificate here.
"""

import math
from dataclasses import replace

from pydantic import Field, NonNegativeFloat, PositiveFloat

from fuaudit.data.requests import Scope
from fuaudit.models.state import State, added, normal_like, only
from fuaudit.seeds import derive, secret_generator
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation, one_round
from fuaudit.simulation.federated.history import rounds_of
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Sifu(Unlearner):
    name = "sifu"
    summary = "Adds noise to the last model that the client hardly moved, with recovery training"
    actor = "server, remaining clients"
    needs = frozenset({Need.GLOBALS, Need.RETAINED})
    scopes = frozenset({Scope.CLIENT})

    epsilon: PositiveFloat = 10
    delta: float = Field(default=0.01, gt=0, lt=1)
    sigma: NonNegativeFloat = 0.05
    accuracy_gap: float = Field(default=0.02, ge=0, le=1)
    """Recovery training stops this near the before model's accuracy on the retained data."""

    def unlearn(self, deletion: Deletion) -> Program[State]:
        engine, history, retained = deletion.engine, deletion.history, deletion.retained
        model = history[self.last_maskable_round(deletion)].model
        rng = secret_generator(deletion.secret, deletion.seed, "sifu")
        noise = normal_like(only(model, engine.architecture.trained_names), rng)
        model = added(model, noise, self.sigma)
        enough = engine.utility(history[len(history) - 1].model, retained.rows) - self.accuracy_gap
        recovery = replace(retained, seed=derive(deletion.seed, "heal"))
        for number in range(1, retained.rounds + 1):
            if engine.utility(model, retained.rows) >= enough:
                break
            latest = yield from one_round(recovery, model, number)
            deletion.tally.append(latest)
            model = latest.model
        return model

    def last_maskable_round(self, deletion: Deletion) -> int:
        masked = self.epsilon * self.sigma / math.sqrt(2 * math.log(1.25 / self.delta))
        effects = dict.fromkeys(deletion.holders, 0.0)
        for number, stored in rounds_of(deletion.history):
            participants = zip(stored.clients, stored.weights, stored.gaps.cpu(), strict=True)
            for client, share, gap in participants:
                if client in effects:
                    effects[client] += float(share / (1 - share) * gap) if share < 1 else math.inf
            if max(effects.values()) > masked:
                return number - 1
        return len(deletion.history) - 1

    def epochs(self, federation: Federation) -> float:
        return federation.epochs / 2
