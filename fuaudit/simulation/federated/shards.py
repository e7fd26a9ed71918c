"""FedWiper's training (Zhao et al. 2025): each shard trains an adapter on a frozen backbone.

The backbone is pretrained on the server's records, so it never sees a client's. A client lies in
one shard, since a client spread over all of them would force a full retraining.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch

from fuaudit.data.records import Records
from fuaudit.models.architecture import Architecture
from fuaudit.models.state import State, only
from fuaudit.models.voting import Adapter, Voting
from fuaudit.seeds import derive
from fuaudit.simulation.engine.engine import Engine, engine_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program, at_once
from fuaudit.simulation.federated.fedavg import Federation, Scheme, fedavg
from fuaudit.simulation.federated.history import Listener

# Scales the learning rate, since the backbone's features are larger than raw inputs.
ADAPTER_RATE = 0.1


@dataclass(frozen=True)
class _Sharded(Architecture):
    base: Architecture | None = None


@dataclass(frozen=True)
class Shards(Scheme):
    name: ClassVar[str] = "fedwiper"
    count: int = 5

    def architecture(self, base: Architecture) -> Architecture:
        name = f"{base.name} with {self.count} adapters"
        return _Sharded(name, lambda: Voting(base.build(), self.count), base=base)

    def shard_of(self, client: int) -> int:
        return client % self.count

    def train(
        self, learner: Learner, federation: Federation, history: Listener | None = None
    ) -> Program[State]:
        engine = engine_of(learner)
        assert isinstance(engine.architecture, _Sharded)
        assert engine.architecture.base
        plain = Engine(engine.architecture.base, engine.records, engine.device)
        clients = {0: federation.server}
        server = Federation(clients, federation.recipe, federation.rounds, federation.seed)
        (pretrained,) = plain.run([server.trained(plain)])
        model = engine.initial(federation.initial_seed)
        model |= only({f"backbone.{name}": t for name, t in pretrained.items()}, model)
        return at_once(self.with_shards_trained(engine, federation, model, range(self.count)))

    def with_shards_trained(
        self,
        engine: Engine,
        federation: Federation,
        model: State,
        shards: Collection[int],
        listener: Listener | None = None,
    ) -> State:
        """`model`, with these shards trained from scratch and all else as it is."""
        clients = {c: rows for c, rows in federation.clients.items() if self.shard_of(c) in shards}
        assert isinstance(engine.module, Voting)
        sizes = engine.module.sizes
        features = torch.zeros(len(engine.records), sizes[0], device=engine.device)
        for rows in clients.values():
            fed = engine.features(model, rows, engine.module.shards[0])
            features[rows] = torch.from_numpy(fed).to(engine.device)
        records = Records(features, engine.records.y)
        adapters = Engine(Architecture("adapter", partial(Adapter, *sizes)), records, engine.device)

        recipe = replace(federation.recipe, lr=federation.recipe.lr * ADAPTER_RATE)
        model, programs = model | {"votes": model["votes"].clone()}, []
        for shard in shards:
            members = {c: rows for c, rows in clients.items() if self.shard_of(c) == shard}
            model["votes"][shard] = bool(members)
            start = adapters.initial(derive(federation.seed, "adapter", shard))
            group = replace(federation, clients=members, recipe=recipe)
            programs.append(fedavg(group, start, listener))
        for shard, trained in zip(shards, adapters.run(programs), strict=True):
            model |= {f"shards.{shard}.{name}": tensor for name, tensor in trained.items()}
        return model
