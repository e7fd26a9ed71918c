"""FRU (Yuan et al. 2023): rebuild the recommender from brief training, which gives each round's
direction, and the other devices' logs, which give its length."""

import math

from pydantic import Field

from fuaudit.data.requests import Scope
from fuaudit.models.state import State
from fuaudit.simulation.families.recommender import Recommender, Updates
from fuaudit.simulation.unlearners.base import ForFamily
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Fru(ForFamily[Recommender]):
    name = "fru"
    summary = "Rebuilds a recommender from the other devices' logs and brief training"
    actor = "the other devices"
    needs = frozenset({Need.OWN_STATE, Need.RETAINED})
    scopes = frozenset({Scope.CLIENT})
    family = Recommender.family

    epoch_share: float = Field(default=0.1, gt=0, le=1)

    def apply(self, recommender: Recommender, deletion: Deletion) -> State:
        plan = deletion.retained
        model, users = recommender.start(plan)
        epochs = math.ceil(self.epoch_share * plan.recipe.epochs)
        for number in range(len(deletion.history)):
            new = recommender.on_devices(model, users, plan, number, epochs)
            logged = Updates(**deletion.history[number].extras).of(new.devices)
            lengths = {name: old.norm() for name, old in logged.mean(recommender.items).items()}
            model = {
                name: model[name] + step * lengths[name] / (step.norm() + 1e-20)
                for name, step in new.mean(recommender.items).items()
            }
            deletion.tally.count_round(model, len(new.devices))
        return model
