"""Federated averaging (McMahan et al. 2017), with every client in every round."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from fuaudit.arrays import Rows
from fuaudit.engine.task import Program, Recipe, Task
from fuaudit.federated.history import History, Round
from fuaudit.models.state import State, differences, moved
from fuaudit.seeds import derive


@dataclass(frozen=True)
class Federation:
    """Who holds which rows, and how they train. Central training is one client and one round."""

    clients: Mapping[int, Rows]
    recipe: Recipe
    rounds: int
    seed: int

    @property
    def rows(self) -> Rows:
        return np.concatenate(list(self.clients.values()))

    @property
    def epochs(self) -> float:
        return self.rounds * self.recipe.epochs

    @property
    def initial_seed(self) -> int:
        return derive(self.seed, "initial")

    def continued(self, rounds: int) -> "Federation":
        """Central training has no rounds, so there one stands for a twentieth of the epochs."""
        if len(self.clients) > 1 or self.rounds > 1 or not rounds:
            return replace(self, rounds=rounds)
        epochs = max(1, round(self.recipe.epochs * rounds / 20))
        return replace(self, recipe=replace(self.recipe, epochs=epochs))

    def without(self, forget: Rows) -> "Federation":
        """The others keep their numbers, so a deletion disturbs nobody else's batches."""
        gone = np.zeros(1 + max(self.rows.max(), forget.max(initial=0)), bool)
        gone[forget] = True
        kept = {client: rows[~gone[rows]] for client, rows in self.clients.items()}
        clients = {client: rows for client, rows in kept.items() if len(rows)}
        return Federation(clients, self.recipe, self.rounds, self.seed)


def local_updates(federation: Federation, model: State, number: int) -> Program[State]:
    """Every client trains from `model` in round `number`. Returns their stacked updates."""
    trained = yield [
        Task(model, rows, federation.recipe, derive(federation.seed, number, client))
        for client, rows in federation.clients.items()
    ]
    return differences(trained, model)


def fedavg(federation: Federation, model: State, history: History | None = None) -> Program[State]:
    sizes = torch.tensor([len(rows) for rows in federation.clients.values()])
    weights = sizes / sizes.sum()
    if history is not None:
        history.append(Round(model, [], weights[:0], {}))
    for number in range(1, federation.rounds + 1):
        updates = yield from local_updates(federation, model, number)
        model = moved(model, updates, weights)
        if history is not None:
            history.append(Round(model, list(federation.clients), weights, updates))
    return model
