"""Wu, Zhu and Mitra 2022: subtract a client's updates, then repair by distillation.

The teacher is the before model, which still knows the client. It is asked only about the server's
own records, whose labels are never read.
"""

from pydantic import NonNegativeInt, PositiveFloat

from fuaudit.data.requests import Scope
from fuaudit.models.state import State, added, only
from fuaudit.options import Rate
from fuaudit.seeds import derive
from fuaudit.simulation.engine.task import Program, Task
from fuaudit.simulation.federated.history import rounds_of
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.blocks import distilling, like_training
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Distill(Unlearner):
    name = "distill"
    summary = "Subtracts the client's updates, then distils from the before model"
    actor = "server"
    needs = frozenset({Need.BEFORE, Need.UPDATES, Need.SERVER})
    scopes = frozenset({Scope.CLIENT})

    temperature: PositiveFloat = 3
    distill_epochs: NonNegativeInt = 5
    rate: Rate = 0.2

    def unlearn(self, deletion: Deletion) -> Program[State]:
        engine, model, rows = deletion.engine, deletion.before, deletion.server
        softened = distilling(engine, model, rows, self.temperature)
        for _, stored in rounds_of(deletion.history):
            for holder in sorted(set(deletion.holders) & set(stored.clients)):
                update = only(stored.update_of(holder), engine.architecture.trained_names)
                model = added(model, update, -stored.share_of(holder))

        recipe = like_training(deletion, self.rate, self.distill_epochs)
        (model,) = yield [Task(model, rows, recipe, derive(deletion.seed, "distill"), softened)]
        return model
