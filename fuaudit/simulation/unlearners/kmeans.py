"""Exact unlearning of federated k-means (Pan et al. 2023).

A client keeps its centres up to the first that is deleted, and draws the rest again.
"""

from itertools import takewhile

import numpy as np

from fuaudit.arrays import Rows
from fuaudit.models.state import State
from fuaudit.seeds import generator
from fuaudit.simulation.families.clustering import Clustering
from fuaudit.simulation.unlearners.base import ForFamily
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Reseed(ForFamily[Clustering]):
    name = "kmeans"
    summary = "Redraws a client's centres from the first deleted one, and clusters again"
    actor = "the holders and the server"
    needs = frozenset({Need.OWN_STATE, Need.RETAINED})
    family = Clustering.family

    def apply(self, clustering: Clustering, deletion: Deletion) -> State:
        return clustering.clustered(deletion.retained, self.centres(clustering, deletion))

    def centres(self, clustering: Clustering, deletion: Deletion) -> dict[int, Rows]:
        kept, centres = deletion.history[0].extras, {}
        for client, rows in deletion.retained.clients.items():
            old = kept[f"centres/{client}"].tolist()
            first = np.array([*takewhile(rows.__contains__, old)], int)
            rng = generator(deletion.seed, "reseeding", client)
            centres[client] = clustering.seeded_centres(rows, first, rng)
        return centres
