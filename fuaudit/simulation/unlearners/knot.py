"""Knot (Su and Li 2023): retrain only the clusters that held the records.

Every client contributes to its cluster's first few updates, so the cluster restarts from the
initial model.
"""

from fuaudit.models.state import State
from fuaudit.simulation.engine.task import Program, together
from fuaudit.simulation.federated.clusters import (
    Clusters,
    members,
    merged,
    stored_clusters,
    train_cluster,
)
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Knot(Unlearner):
    name = "knot"
    summary = "Trains clusters of clients apart, and retrains only those that held the records"
    actor = "the affected cluster"
    needs = frozenset({Need.CLUSTERS, Need.RETAINED})
    scheme = Clusters.name

    def unlearn(self, deletion: Deletion) -> Program[State]:
        return merged(*(yield from self.clusters(deletion)))

    def clusters(
        self, deletion: Deletion
    ) -> Program[tuple[dict[int, State], dict[int, Federation]]]:
        engine, retained = deletion.engine, deletion.retained
        homes, models = stored_clusters(deletion.history[0])
        clusters, start = members(retained, homes), engine.initial(retained.initial_seed)
        affected = sorted({homes[holder] for holder in deletion.holders} & set(clusters))
        programs = [train_cluster(engine, clusters[at], start) for at in affected]
        trained = yield from together(programs)
        clients = sum(len(clusters[at].clients) for at in affected)
        deletion.tally.rounds += retained.rounds * bool(affected)
        deletion.tally.exchanged(start, retained.rounds * clients)
        return models | dict(zip(affected, trained, strict=True)), clusters

    def epochs(self, federation: Federation) -> float:
        return federation.epochs / 5
