"""Federated k-means (Pan et al. 2023), without its secure aggregation."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import torch
from pydantic import Field
from sklearn.cluster import KMeans
from torch import Tensor

from fuaudit.arrays import Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.seeds import generator
from fuaudit.simulation.families.base import Family, Layout, Stage
from fuaudit.simulation.federated.fedavg import Federation

# Brings distances to about the size of log-odds.
SCORE_SCALE = 4


class Centres(Options):
    k: int = Field(default=10, ge=1, le=1000)


class Clustering(Family[Centres]):
    family = "kmeans"
    summary = "Federated k-means: clients seed, and the server clusters their seeds"
    measure = "share of inertia removed"
    settings = Centres
    needs_labels = False

    @property
    def layout(self) -> Layout:
        return {"centres": (torch.float32, (None, self.width))}

    @cached_property
    def _inertia(self) -> Tensor:
        """The inertia per record of a single centre at the mean."""
        return self.records.x.flatten(1).var(0).sum() + 1e-20

    def predict(self, state: State, rows: Rows, shift: Tensor | None = None) -> Predictions:
        left = torch.cdist(self.inputs(rows, shift), state["centres"]).amin(1) ** 2 / self._inertia
        return Predictions.from_scores(-SCORE_SCALE * left, 1 - left)

    def fit(self, plan: Federation) -> Iterator[Stage]:
        seeds = {
            client: self.seeded_centres(rows, rows[:0], generator(plan.seed, "seeding", client))
            for client, rows in plan.clients.items()
        }
        kept = {f"centres/{client}": torch.from_numpy(rows) for client, rows in seeds.items()}
        yield Stage(self.clustered(plan, seeds), kept)

    def seeded_centres(self, rows: Rows, first: Rows, rng: np.random.Generator) -> Rows:
        """k-means++ on `rows`, going on from the `first` centres, which scikit-learn cannot."""
        x, chosen = self.inputs(rows), [*first]
        nearest = np.full(len(rows), np.inf)
        for at in range(self.options.k):
            if at == len(chosen):
                if not nearest.any():
                    break
                chosen.append(rng.choice(rows, p=nearest / nearest.sum() if at else None))
            gaps = (x - self.inputs(np.array(chosen[at : at + 1]))).square().sum(1)
            nearest = np.minimum(nearest, gaps.numpy())
        return np.array(chosen)

    def clustered(self, plan: Federation, seeds: Mapping[int, Rows]) -> State:
        """The server's part: weighted k-means on the clients' quantised centres."""
        step, centres, counts = len(plan.rows) ** -0.5, [], []
        for client, rows in plan.clients.items():
            local = self.inputs(seeds[client])
            nearest = torch.cdist(self.inputs(rows), local).argmin(1)
            centres.append((local / step).round() * step)
            counts.append(nearest.bincount(minlength=len(local)))
        sent = torch.cat(centres)
        k = min(self.options.k, len(sent.unique(dim=0)))
        server = KMeans(k, n_init=5, random_state=plan.sklearn_seed("server"))
        server.fit(sent.numpy(), sample_weight=torch.cat(counts).numpy())
        return {"centres": torch.from_numpy(server.cluster_centers_)}
