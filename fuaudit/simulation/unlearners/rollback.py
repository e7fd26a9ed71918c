"""Exact unlearning: go back to before the records were first used, and redo the rounds since."""

from fuaudit.models.state import State
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation, fedavg
from fuaudit.simulation.federated.history import rounds_of
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Rollback(Unlearner):
    name = "rollback"
    summary = "Redoes the rounds since the records were first used"
    actor = "all clients"
    is_exact = True
    needs = frozenset({Need.GLOBALS, Need.RETAINED})

    def unlearn(self, deletion: Deletion) -> Program[State]:
        history, holders = deletion.history, set(deletion.holders)
        using = (number for number, stored in rounds_of(history) if holders & set(stored.clients))
        first = next(using, len(history))
        return fedavg(deletion.retained, history[first - 1].model, deletion.tally, first)

    def epochs(self, federation: Federation) -> float:
        return federation.epochs
