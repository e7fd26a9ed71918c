"""A small trained federation, and deletions from it."""

from dataclasses import replace

import numpy as np
import torch
from helpers import toy_engine
from torch import nn

from fuaudit.data.dataset import from_arrays
from fuaudit.models.builtin import mlp
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Recipe
from fuaudit.simulation.federated.fedavg import Federation, Scheme
from fuaudit.simulation.unlearners import create_unlearner
from fuaudit.simulation.unlearners.deletion import Deletion

CLIENTS = {0: np.arange(40), 1: np.arange(40, 100), 2: np.arange(100, 200)}
SERVER = np.arange(200, 240)


def plain():
    return mlp((1, 6, 6), 3, [16])


def normalised():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))


def convolutional():
    layers = nn.Conv2d(1, 10, 3), nn.BatchNorm2d(10), nn.ReLU(), nn.Flatten(), nn.Linear(160, 3)
    return nn.Sequential(*layers)


def ontology(*relevances):
    lines = [f":label-{label} :relevance {value} ." for label, value in enumerate(relevances)]
    return "\n".join(["@prefix : <urn:fuaudit:> .", *lines, ""])


class World:
    def __init__(self, build=plain, rounds=6, epochs=2, batch_size=10, clients=CLIENTS, **more):
        base, scheme = toy_engine(build), more.get("scheme", Scheme())
        x, y = base.records.x, base.records.y
        records = replace(base.records, source=from_arrays("toy", x.numpy(), y.numpy()))
        self.engine = Engine(scheme.architecture(base.architecture), records, base.device)
        recipe = Recipe(epochs=epochs, batch_size=batch_size)
        self.federation = Federation(
            clients, recipe, rounds, 5, server=SERVER, spare=dict.fromkeys(clients, SERVER), **more
        )
        self.start, self.history = self.engine.initial(self.federation.initial_seed), []
        (self.before,) = self.engine.run([self.federation.trained(self.engine, self.history)])
        self.forget = clients[0]

    def of_class(self, label):
        return np.flatnonzero(self.engine.labels(np.arange(200)) == label)

    def deletion(self):
        self.last = Deletion(
            self.engine, self.federation, self.forget, self.before, self.history, 1
        )
        return self.last

    def program(self, method):
        return method.program(self.deletion())

    def unlearn(self, name, **settings):
        return self.engine.run([self.program(create_unlearner(name, settings))])[0]

    def loss(self, state, rows=None):
        rows = self.forget if rows is None else rows
        return np.logaddexp(0, -self.engine.margins(state, rows)).mean()


def scale_round(world, number, factors):
    updates = world.history[number].updates
    scaled = {k: torch.einsum("c,c...->c...", torch.tensor(factors), u) for k, u in updates.items()}
    world.history[number] = replace(world.history[number], updates=scaled)
