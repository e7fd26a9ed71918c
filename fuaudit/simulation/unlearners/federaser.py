"""FedEraser (Liu et al. 2021): rebuild the model from the history, without one client.

Each kept round gives the length of a client's step, and a short calibration run from the rebuilt
model gives its direction. This follows the paper, which calibrates each client, where the
authors' code calibrates their mean.
"""

import math
from dataclasses import replace

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from fuaudit.data.requests import Scope
from fuaudit.models.state import State, moved, plus
from fuaudit.seeds import derive
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation, one_round
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.blocks import rounds_of_the_others
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class FedEraser(Unlearner):
    name = "federaser"
    summary = "Rebuilds the model from stored updates, with short calibration runs"
    actor = "remaining clients"
    needs = frozenset({Need.UPDATES, Need.RETAINED})
    scopes = frozenset({Scope.CLIENT})

    interval: PositiveInt = 2
    calibration_ratio: float = Field(default=0.5, gt=0, le=1)

    def unlearn(self, deletion: Deletion) -> Program[State]:
        history, retained = deletion.history, deletion.retained
        recipe = replace(retained.recipe, epochs=self._calibration_epochs(retained))
        seed = derive(deletion.seed, "calibrate")
        calibration = replace(retained, recipe=recipe, participation=1, seed=seed)
        parameters = deletion.engine.architecture.parameter_names

        model = history[0].model
        for number, stored in rounds_of_the_others(deletion, self.interval):
            weights = stored.weights
            if number == 1:
                # These updates started from the initial model, which never saw the client.
                model = moved(model, stored.updates, weights)
                continue
            joined = {client: retained.clients[client] for client in stored.clients}
            latest = yield from one_round(replace(calibration, clients=joined), model, number)
            model = dict(model)
            for name, update in latest.updates.items():
                # Running statistics are not steps: rescaled, a variance could turn negative.
                scale = torch.ones_like(weights)
                if name in parameters:
                    old, new = _lengths(stored.updates[name]), _lengths(update)
                    scale = torch.where(new > 0, old / new, 0).to(weights)
                model[name] = plus(model[name], update, weights * scale)
            deletion.tally.count_round(model, len(joined))
        return model

    def _calibration_epochs(self, federation: Federation) -> float:
        epochs = self.calibration_ratio * federation.recipe.epochs
        # Rounding a single epoch up would save nothing, so there the batches are cut.
        return math.ceil(epochs) if federation.recipe.epochs > 1 else epochs

    def epochs(self, federation: Federation) -> float:
        rounds = (federation.rounds - 1) // self.interval
        return rounds * self._calibration_epochs(federation) * federation.participation


def _lengths(updates: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(updates.reshape(len(updates), -1), dim=1)
    return lengths
