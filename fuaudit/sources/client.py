"""The case as the departing client knows it, for its own audit."""

from dataclasses import dataclass, replace

import numpy as np

from fuaudit.arrays import Rows
from fuaudit.audit.context import Context
from fuaudit.models.state import State
from fuaudit.scoring.case import Case
from fuaudit.seeds import generator
from fuaudit.simulation.engine.engine import engine_of, network_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program, at_once
from fuaudit.simulation.federated.fedavg import Federation, Scheme
from fuaudit.simulation.federated.history import Listener
from fuaudit.simulation.trainers import FederatedTrainer
from fuaudit.simulation.unlearners.redistill import Redistill

SHADOW_SHARE = 0.25
NOTE = "This audit had one client's records alone, so a server's may find more."


@dataclass(frozen=True)
class _Stretched(Scheme):
    """Blends make the most of a client's few records, so its shadows are fair references."""

    def train(
        self, learner: Learner, federation: Federation, history: Listener | None = None
    ) -> Program[State]:
        return at_once(Redistill().pupil(engine_of(learner), federation.rows, federation.seed))


def client_case(case: Case, whole: Federation, clients: Rows, seed: int) -> Case:
    """`case` is the server's, and `clients` says whose each record is."""
    sets, client = case.sets, int(clients[case.sets.forget[0]])
    spare = generator(seed, "local").permutation(sets.shadow[clients[sets.shadow] == client])
    proxy, shadow = np.split(spare, [int((1 - SHADOW_SHARE) * len(spare))])
    recipe = replace(whole.recipe, epochs=whole.rounds * whole.recipe.epochs)
    held = {client: np.concatenate([sets.clients[client], proxy])}
    federation = Federation(held, recipe, 1, seed, spare={client: spare}, scheme=_Stretched())
    holdout = sets.holdout[clients[sets.holdout] == client]
    return Case(
        case.before,
        case.after,
        replace(sets, clients=held, holdout=holdout, shadow=shadow, proxy=proxy),
        Context("client", imitates_before=False, assumptions=[NOTE]),
        FederatedTrainer(network_of(case.before).learner, federation),
    )
