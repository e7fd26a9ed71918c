"""FedRecover (Cao et al. 2023): redo the rounds, estimating most updates by L-BFGS.

A client's update at the rebuilt model is its stored one, corrected by the product of its Hessian
with the gap between the two models. The schedule is shrunk for runs of tens of rounds.
"""

import math
from dataclasses import replace

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from fuaudit.data.requests import Scope
from fuaudit.models.state import State
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation, one_round
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.blocks import rounds_of_the_others
from fuaudit.simulation.unlearners.deletion import Deletion, Need

Pair = tuple[Tensor, Tensor]
"""A gap between two models, and the change that it made to a client's gradient."""


def hessian_product(pairs: list[Pair], vector: Tensor) -> Tensor:
    """By the compact form of L-BFGS. The two-loop recursion would use the inverse Hessian."""
    s, y = (torch.stack(side) for side in zip(*pairs, strict=True))
    products = (s @ y.T).double()
    sigma = float(products[-1, -1] / (s[-1] @ s[-1]))
    lower, gram = products.tril(-1), sigma * (s @ s.T).double()
    top = torch.cat([-products.diag().diag(), lower.T], 1)
    middle = torch.cat([top, torch.cat([lower, gram], 1)])
    wanted = torch.cat([y @ vector, sigma * (s @ vector)]).double()
    of_y, of_s = (torch.linalg.pinv(middle) @ wanted).to(vector).chunk(2)
    product: Tensor = sigma * vector - of_y @ y - sigma * of_s @ s
    return product


class FedRecover(Unlearner):
    name = "fedrecover"
    summary = "Redoes the rounds, estimating most updates from the stored ones"
    actor = "server, remaining clients"
    needs = frozenset({Need.GLOBALS, Need.UPDATES, Need.RETAINED})
    scopes = frozenset({Scope.CLIENT})

    warm_up: NonNegativeInt = 3
    period: PositiveInt = 5
    final_rounds: NonNegativeInt = 2
    buffer: PositiveInt = 2
    tolerance: float = Field(default=1e-6, ge=0, lt=1)
    """The share of stored values that may exceed the bound on an estimate. 0 means no bound."""

    def unlearn(self, deletion: Deletion) -> Program[State]:
        history, retained = deletion.history, deletion.retained
        names = sorted(deletion.engine.architecture.trained_names)

        def flat(state: State, *leading: int) -> Tensor:
            return torch.cat([state[name].reshape(*leading, -1) for name in names], -1)

        bound = self._bound(deletion, names)
        pairs: dict[int, list[Pair]] = {client: [] for client in retained.clients}
        model = history[0].model
        for number, stored in rounds_of_the_others(deletion, 1):
            gap = flat(model) - flat(history[number - 1].model)
            old = dict(zip(stored.clients, flat(stored.updates, len(stored.clients)), strict=True))
            new = {}
            if not self._is_exact(number, len(history) - 1):
                new = {c: u - hessian_product(pairs[c], gap) for c, u in old.items() if pairs[c]}
                new = {c: update for c, update in new.items() if update.abs().max() <= bound}
            asked = {c: retained.clients[c] for c in stored.clients if c not in new}
            real = yield from one_round(replace(retained, clients=asked), model, number)
            for client in real.clients:
                new[client] = flat(real.update_of(client))
                if (change := old[client] - new[client]) @ gap > 0:
                    pairs[client] = [*pairs[client], (gap, change)][-self.buffer :]
            step = stored.weights.to(gap) @ torch.stack([new[c] for c in stored.clients])
            parts = step.split([model[name].numel() for name in names])
            # Running statistics come from the clients that were asked.
            model = real.model | {
                name: model[name] + part.view(model[name].shape)
                for name, part in zip(names, parts, strict=True)
            }
            deletion.tally.count_round(model, len(asked))
        return model

    def _is_exact(self, number: int, rounds: int) -> bool:
        since = number - self.warm_up
        return since <= 0 or since % self.period == 0 or number > rounds - self.final_rounds

    def _bound(self, deletion: Deletion, names: list[str]) -> float:
        if not self.tolerance:
            return math.inf
        bound = 0.0
        for _, stored in rounds_of_the_others(deletion, 1):
            sizes = torch.cat([stored.updates[name].abs().flatten() for name in names])
            bound = max(bound, float(sizes.topk(math.ceil(self.tolerance * len(sizes)))[0][-1]))
        return bound

    def epochs(self, federation: Federation) -> float:
        exact = [self._is_exact(n + 1, federation.rounds) for n in range(federation.rounds)]
        return federation.epochs * sum(exact) / len(exact)
