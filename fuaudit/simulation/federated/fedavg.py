"""Federated averaging (McMahan et al. 2017)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch

from fuaudit.arrays import Rows, groups_without
from fuaudit.models.architecture import Architecture
from fuaudit.models.state import State, added, differences, moved, normal_like
from fuaudit.seeds import derive, derive_secret, generator, secret_generator
from fuaudit.simulation.engine.engine import engine_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program, Recipe, Task
from fuaudit.simulation.federated.history import Listener, Round


@dataclass(frozen=True)
class Scheme:
    """A way to train a federation from scratch. This one is plain FedAvg."""

    name: ClassVar[str] = "fedavg"

    def architecture(self, base: Architecture) -> Architecture:
        return base

    def train(
        self, learner: Learner, federation: "Federation", history: Listener | None = None
    ) -> Program[State]:
        return fedavg(federation, engine_of(learner).initial(federation.initial_seed), history)


@dataclass(frozen=True)
class ClientPrivacy:
    """DP-FedAvg (McMahan et al. 2018): the server clips each update, and adds noise to the sum."""

    clip: float
    noise_multiplier: float
    expected_clients: float
    secret: int = field(repr=False)

    def aggregated(self, model: State, clients: list[int], updates: State, seed: int) -> Round:
        squares = [u.reshape(len(u), -1).square().sum(1).cpu() for u in updates.values()]
        lengths = sum(squares, torch.zeros(len(clients))).sqrt()
        weights = (self.clip / (lengths + 1e-12)).clamp(max=1) / self.expected_clients
        noise = normal_like(model, secret_generator(self.secret, seed))
        scale = self.noise_multiplier * self.clip / self.expected_clients
        return Round(added(moved(model, updates, weights), noise, scale), clients, weights, updates)


@dataclass(frozen=True)
class Federation:
    """Who holds which rows, and how they train. Central training is one client and one round."""

    clients: Mapping[int, Rows]
    recipe: Recipe
    rounds: int
    seed: int
    participation: float = 1
    """The chance that a client joins a round."""
    server: Rows = field(default_factory=lambda: np.arange(0))
    """The server's own records, which no client holds."""
    spare: Mapping[int, Rows] = field(default_factory=dict)
    """Records that each client holds, and never trains on."""
    update_noise: float = 0
    """The deviation of the noise that each client adds to its weight matrices."""
    privacy: ClientPrivacy | None = None
    scheme: Scheme = field(default_factory=Scheme)
    local_rule: Callable[[Task, int, int], Task] | None = None
    """Changes a client's task, given the round's number and the client."""

    @property
    def rows(self) -> Rows:
        return np.concatenate(list(self.clients.values()))

    @property
    def epochs(self) -> float:
        return self.rounds * self.recipe.epochs * self.participation

    @property
    def initial_seed(self) -> int:
        return derive(self.seed, "initial")

    def torch_generator(self, *purpose: int | str) -> torch.Generator:
        return torch.Generator().manual_seed(derive(self.seed, *purpose))

    def sklearn_seed(self, *purpose: int | str) -> int:
        return derive(self.seed, *purpose) % 2**32

    def trained(self, learner: Learner, history: Listener | None = None) -> Program[State]:
        return self.scheme.train(learner, self, history)

    def in_round(self, number: int) -> "Federation":
        """Each client decides alone, so that one's leaving changes nobody else's rounds."""
        if self.participation == 1:
            return self
        # Sampling amplifies privacy only while nobody can tell who was sampled.
        drawing = partial(secret_generator, self.privacy.secret) if self.privacy else generator
        clients = {
            client: rows
            for client, rows in self.clients.items()
            if drawing(self.seed, "joins", number, client).random() < self.participation
        }
        return replace(self, clients=clients, participation=1)

    def task(self, model: State, number: int, client: int) -> Task:
        task = Task(model, self.clients[client], self.recipe, derive(self.seed, number, client))
        return self.local_rule(task, number, client) if self.local_rule else task

    def with_new_noise(self, secret: int) -> "Federation":
        if not self.recipe.secret:
            return self
        secret = derive_secret(self.recipe.secret, secret)
        privacy = self.privacy and replace(self.privacy, secret=secret)
        return replace(self, recipe=replace(self.recipe, secret=secret), privacy=privacy)

    def continued(self, rounds: int) -> "Federation":
        """For `rounds` more rounds. In central training, a round is a twentieth of the epochs."""
        if len(self.clients) > 1 or self.rounds > 1 or not rounds:
            return replace(self, rounds=rounds)
        epochs = max(1, round(self.recipe.epochs * rounds / 20))
        return replace(self, recipe=replace(self.recipe, epochs=epochs))

    def without(self, forget: Rows) -> "Federation":
        """The others keep their numbers, so a deletion disturbs nobody else's batches."""
        return replace(self, clients=groups_without(self.clients, forget))


def one_round(federation: Federation, model: State, number: int) -> Program[Round]:
    joined = federation.in_round(number)
    sizes = torch.tensor([len(rows) for rows in joined.clients.values()])
    trained = yield [joined.task(model, number, client) for client in joined.clients]
    updates, weights = differences(trained, model) if trained else {}, sizes / sizes.sum()
    if federation.update_noise:
        matrices = {name: update for name, update in updates.items() if update.ndim > 2}
        rng = secret_generator(federation.recipe.secret, federation.seed, number)
        updates = added(updates, normal_like(matrices, rng), federation.update_noise)
    if federation.privacy:
        seed = derive(federation.seed, number)
        return federation.privacy.aggregated(model, [*joined.clients], updates, seed)
    return Round(moved(model, updates, weights), list(joined.clients), weights, updates)


def fedavg(
    federation: Federation, model: State, history: Listener | None = None, first: int = 1
) -> Program[State]:
    if history is not None and first == 1:
        history.append(Round.without_clients(model))
    for number in range(first, federation.rounds + 1):
        latest = yield from one_round(federation, model, number)
        model = latest.model
        if history is not None:
            history.append(latest)
    return model
