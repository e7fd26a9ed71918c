"""FedAccum (Liu et al. 2021): FedEraser without its calibration, so the server acts alone."""

from pydantic import PositiveInt

from fuaudit.data.requests import Scope
from fuaudit.models.state import State, moved, only
from fuaudit.simulation.engine.task import Program, at_once
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.blocks import rounds_of_the_others
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class FedAccum(Unlearner):
    name = "fedaccum"
    summary = "Adds up the other clients' stored updates"
    actor = "server"
    needs = frozenset({Need.UPDATES})
    scopes = frozenset({Scope.CLIENT})

    interval: PositiveInt = 1
    """The paper keeps every other round, which halves the training and costs much accuracy."""

    def unlearn(self, deletion: Deletion) -> Program[State]:
        history = deletion.history
        model = history[0].model
        statistics = {name for name in model if name.rpartition(".")[2].startswith("running_")}
        for number, stored in rounds_of_the_others(deletion, self.interval):
            if statistics:
                # Running statistics do not add up, so take the clients' values of this round.
                model = model | only(history[number - 1].model, statistics)
            model = moved(model, stored.updates, stored.weights)
        return at_once(model)
