"""Projected gradient ascent (Halimi et al. 2022).

The client ascends its loss within a ball around a reference: the last round's model without its
own part. Distances are squared, as in the authors' code.
"""

import math

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fuaudit.models.state import State, added, only, squared_distance
from fuaudit.options import Rate
from fuaudit.seeds import derive
from fuaudit.simulation.engine.task import Program, Recipe, Task
from fuaudit.simulation.unlearners.base import Averaged
from fuaudit.simulation.unlearners.blocks import ascending
from fuaudit.simulation.unlearners.deletion import Deletion, Need

RANDOM_MODELS = 10


class Pga(Averaged):
    name = "pga"
    summary = "Ascends the records' loss in a ball around the others' model, with recovery training"
    needs = frozenset({Need.BEFORE, Need.UPDATES, Need.FORGOTTEN, Need.RETAINED})

    lr: Rate = 0.01
    clip: PositiveFloat = 5
    most_epochs: PositiveInt = 20
    radius_share: NonNegativeFloat = 1 / 3
    """Of the mean squared distance from the reference to a random model."""
    stop_distance: PositiveFloat = 2.2

    def edit_by(self, deletion: Deletion, holder: int) -> Program[State]:
        engine, seed = deletion.engine, derive(deletion.seed, "pga", holder)
        reference, local = self._reference_and_local(deletion, holder)
        centre = only(reference, engine.architecture.trained_names)
        others = (engine.initial(derive(seed, at)) for at in range(RANDOM_MODELS))
        radius = self.radius_share * np.mean([squared_distance(centre, other) for other in others])
        stopped: State = {}

        def clipped(parameters: State, gradients: State, rows: Tensor) -> None:
            length = nn.utils.get_total_norm(list(gradients.values()))
            for gradient in gradients.values():
                gradient.mul_((self.clip / length).clamp(max=1))

        def projected(parameters: State, rows: Tensor) -> None:
            if (distance := squared_distance(parameters, centre)) > radius:
                for name, tensor in parameters.items():
                    tensor.lerp_(centre[name], 1 - math.sqrt(radius / distance))
            if not stopped and squared_distance(parameters, local) > self.stop_distance:
                stopped.update({name: tensor.clone() for name, tensor in parameters.items()})

        recipe = Recipe(lr=self.lr, momentum=0.9, epochs=self.most_epochs, batch_size=128)
        rows = deletion.forgotten[holder]
        (model,) = yield [Task(reference, rows, recipe, seed, ascending, clipped, projected)]
        return model | stopped

    def _reference_and_local(self, deletion: Deletion, holder: int) -> tuple[State, State]:
        """The model without the holder, and the holder's local model, from the last round that it
        joined. If the holder stays, both are the before model."""
        before, history = deletion.before, deletion.history
        backwards = (history[number] for number in range(len(history) - 1, 0, -1))
        last = next((stored for stored in backwards if holder in stored.clients), None)
        if holder in deletion.staying or not last or len(last.clients) < 2:
            return before, before
        mean = {name: torch.tensordot(last.weights.to(u), u, 1) for name, u in last.updates.items()}
        names = deletion.engine.architecture.trained_names
        lead = only(added(last.update_of(holder), mean, -1), names)
        share = last.share_of(holder)
        return added(before, lead, -share / (1 - share)), added(before, lead)
