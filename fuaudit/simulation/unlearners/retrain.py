"""Exact unlearning: train again without the records."""

from dataclasses import replace

from fuaudit.models.state import State
from fuaudit.seeds import derive
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Retrain(Unlearner):
    name = "retrain"
    summary = "Trains again from new initial weights, without the records"
    actor = "all clients"
    is_exact = True
    needs = frozenset({Need.RETAINED})
    family = None

    # Sharing the old start makes the two models so alike that their difference leaks the deletion.
    same_start: bool = False

    def unlearn(self, deletion: Deletion) -> Program[State]:
        federation = deletion.retained
        if not self.same_start:
            federation = replace(federation, seed=derive(deletion.seed, "retrain"))
        return federation.trained(deletion.learner, deletion.tally)

    def private_training(self, retained: Federation) -> list[Federation] | None:
        return [retained]

    def epochs(self, federation: Federation) -> float:
        return federation.epochs
