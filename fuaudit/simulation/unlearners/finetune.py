"""The cheap baseline: keep training without the records, and hope that they fade."""

from dataclasses import replace

from pydantic import NonNegativeInt

from fuaudit.models.state import State
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Finetune(Unlearner):
    name = "finetune"
    summary = "Trains the before model for a few more rounds, without the records"
    actor = "all clients"
    needs = frozenset({Need.BEFORE, Need.RETAINED})

    rounds: NonNegativeInt = 5

    def unlearn(self, deletion: Deletion) -> Program[State]:
        return deletion.recover(deletion.before, self.rounds)

    def private_training(self, retained: Federation) -> list[Federation] | None:
        return [replace(retained.continued(self.rounds), participation=1)] * bool(self.rounds)

    def epochs(self, federation: Federation) -> float:
        return federation.continued(self.rounds).epochs
