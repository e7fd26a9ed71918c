"""FedWiper (Zhao et al. 2025): retrain only the adapters of the shards that held the records."""

from fuaudit.models.state import State
from fuaudit.simulation.engine.task import Program, at_once
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.shards import Shards
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need, Tally


class FedWiper(Unlearner):
    name = "fedwiper"
    summary = "Trains an adapter for each shard, and retrains only those that held the records"
    actor = "the affected shard"
    needs = frozenset({Need.BEFORE, Need.RETAINED})
    scheme = Shards.name

    def unlearn(self, deletion: Deletion) -> Program[State]:
        retained, shards, adapters = deletion.retained, deletion.retained.scheme, Tally()
        assert isinstance(shards, Shards)
        affected = sorted({shards.shard_of(holder) for holder in deletion.holders})
        engine, before = deletion.engine, deletion.before
        model = shards.with_shards_trained(engine, retained, before, affected, adapters)
        deletion.tally.rounds += min(adapters.rounds, retained.rounds)
        deletion.tally.bytes_sent += adapters.bytes_sent
        return at_once(model)

    def can_follow(self, earlier: str) -> bool:
        """Other methods' recovery training mixes every client into every shard."""
        return earlier in (self.name, "retrain")

    def epochs(self, federation: Federation) -> float:
        return federation.epochs / 5
