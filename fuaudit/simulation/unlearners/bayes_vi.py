"""Variational unlearning (Gong, Simeone and Kang 2021): when the walk reaches the departing
client, it takes its factor out of the posterior."""

from fuaudit.data.requests import Scope
from fuaudit.models.state import State
from fuaudit.seeds import generator
from fuaudit.simulation.families.gaussian import Gaussian, moments_of, walk
from fuaudit.simulation.unlearners.base import ForFamily
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class BayesVi(ForFamily[Gaussian]):
    name = "bayes-vi"
    summary = "Subtracts a client's factor from a variational posterior"
    actor = "target"
    needs = frozenset({Need.OWN_STATE})
    scopes = frozenset({Scope.CLIENT})
    family = Gaussian.family

    def apply(self, gaussian: Gaussian, deletion: Deletion) -> State:
        kept, waiting = deletion.history[0], set(deletion.holders)
        # Summing the others is the subtraction, with no rounding left over from it.
        factors = [kept.extras[f"factor/{c}"] for c in kept.clients if c not in waiting]
        model = moments_of(gaussian.posterior_of(factors))
        path = walk(len(kept.clients), gaussian.options.graph, generator(deletion.seed, "leaving"))
        while waiting:
            waiting.discard(kept.clients[next(path)])
            deletion.tally.count_round(model, 1)
        return model
