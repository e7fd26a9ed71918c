"""Knot's training (Su and Li 2023): clusters of similar clients train apart, asynchronously.

Their models are averaged only at the end, and kept, so that a deletion reaches one cluster.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from fuaudit.arrays import Floats, Rows
from fuaudit.models.state import State, added, differences, mean_of
from fuaudit.seeds import generator
from fuaudit.simulation.engine.engine import Engine, engine_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program, together
from fuaudit.simulation.federated.fedavg import Federation, Scheme, one_round
from fuaudit.simulation.federated.history import Listener, Round

# A sum of high powers stands in for "the largest distance first", and cannot overflow.
POWER = 16
LEAD = 2
"""How many more updates than the slowest of its cluster a client may send."""


@dataclass(frozen=True)
class Clusters(Scheme):
    name: ClassVar[str] = "knot"
    count: int = 5

    def train(
        self, learner: Learner, federation: Federation, history: Listener | None = None
    ) -> Program[State]:
        engine = engine_of(learner)
        start = engine.initial(federation.initial_seed)
        probe = yield from one_round(replace(federation, participation=1), start, 0)
        names = sorted(engine.architecture.trained_names)
        updates = torch.cat([probe.updates[n].reshape(len(probe.clients), -1) for n in names], 1)
        likeness = torch.cosine_similarity(updates, (probe.weights.to(updates) @ updates)[None])
        times = np.array([_duration(federation, client, 0) for client in probe.clients])
        homes = assign(np.column_stack([times, (1 - likeness.cpu().numpy()) / 2]), self.count)

        clusters = members(federation, dict(zip(probe.clients, homes.tolist(), strict=True)))
        programs = [train_cluster(engine, cluster, start) for cluster in clusters.values()]
        models = dict(zip(clusters, (yield from together(programs)), strict=True))
        model = merged(models, clusters)
        if history is not None:
            kept = {f"{at}/{name}": t for at in models for name, t in models[at].items()}
            kept["homes"] = torch.from_numpy(homes)
            history.append(Round(model, probe.clients, probe.weights, {}, kept))
        return model


def stored_clusters(kept: Round) -> tuple[dict[int, int], dict[int, State]]:
    """Each client's cluster, and each cluster's model."""
    homes = dict(zip(kept.clients, kept.extras["homes"].tolist(), strict=True))
    models = {at: {n: kept.extras[f"{at}/{n}"] for n in kept.model} for at in set(homes.values())}
    return homes, models


def assign(places: Floats, count: int) -> Rows:
    """A cluster for each client, by its distance to anchors spread evenly over their places."""
    places = (places - places.min(0)) / (np.ptp(places, axis=0) + 1e-12)
    count = min(count, len(places))
    distances = np.linalg.norm(places[:, None] - np.linspace(0, 1, count)[:, None], axis=2)
    fewest, spare = divmod(len(places), count)
    extra = min(spare, max(len(places) // 2 - fewest, 1))
    seats = np.tile(np.arange(count), fewest + extra)
    # The seats that bring a cluster to its smallest size are filled first.
    costs = (distances[:, seats] / 2**0.5) ** POWER + (np.arange(len(seats)) >= fewest * count)
    return np.asarray(seats[linear_sum_assignment(costs)[1]])


def members(federation: Federation, homes: Mapping[int, int]) -> dict[int, Federation]:
    groups: defaultdict[int, dict[int, Rows]] = defaultdict(dict)
    for client, rows in federation.clients.items():
        groups[homes[client]][client] = rows
    return {at: replace(federation, clients=groups[at]) for at in sorted(groups)}


def merged(models: Mapping[int, State], clusters: Mapping[int, Federation]) -> State:
    return mean_of([models[at] for at in clusters], [len(clusters[at].rows) for at in clusters])


def _duration(federation: Federation, client: int, number: int) -> float:
    """Each client has its own pace, drawn from a Pareto distribution of shape 1."""
    pace = 1 + generator(federation.seed, "pace", client).pareto(1)
    return float(pace * generator(federation.seed, "pace", client, number).uniform(0.8, 1.2))


def train_cluster(engine: Engine, cluster: Federation, model: State) -> Program[State]:
    """On a simulated clock, each update is applied as it arrives, however stale."""
    sent = dict.fromkeys(cluster.clients, 0)
    flying: list[tuple[float, int, State]] = []
    now, idle, parameters = 0.0, set(sent), engine.architecture.parameter_names
    while True:
        ready = sorted(c for c in idle if sent[c] < min(cluster.rounds, min(sent.values()) + LEAD))
        trained = yield [cluster.task(model, sent[client] + 1, client) for client in ready]
        for client, local in zip(ready, trained, strict=True):
            idle.remove(client)
            # Running statistics are sent as values, not changes, and compared on arrival.
            origin = {name: t * (name in parameters) for name, t in model.items()}
            update = {name: change[0] for name, change in differences([local], origin).items()}
            arrival = now + _duration(cluster, client, sent[client] + 1)
            heapq.heappush(flying, (arrival, client, update))
        if not flying:
            return model
        now, client, update = heapq.heappop(flying)
        update = {n: t if n in parameters else t - model[n] for n, t in update.items()}
        model = added(model, update, len(cluster.clients[client]) / len(cluster.rows))
        sent[client] += 1
        idle.add(client)
