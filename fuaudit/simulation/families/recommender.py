"""FRU's training (Yuan et al. 2023): neural collaborative filtering (its GMF form) on devices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fuaudit.arrays import Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import UNLABELLED_CLASSES, Codes, Encoding
from fuaudit.data.partitions import Split
from fuaudit.data.records import Records
from fuaudit.errors import InputError
from fuaudit.models.protocols import Batch
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.simulation.engine.learner import Fitted
from fuaudit.simulation.families.base import Family, Layout, Stage, column_for, values_of
from fuaudit.simulation.federated.fedavg import Federation

USER = "user", "userid", "uid"
ITEM = "item", "itemid", "movieid", "movie", "product", "productid"
# Half of the usual four, drawn from this share of the items: those nearest to the user.
NEGATIVES, NEAREST = 2, 0.25
LOGGED = 0.5
DISTRACTORS, HITS = 99, 10
MOST_PAIRS = 1 << 28
USER_RATE, SCORER_RATE = 10, 0.1


class Size(Options):
    dimension: int = Field(default=16, ge=2, le=256)


class Updates(NamedTuple):
    """What the devices of one round computed. `rows` has one entry per device and item."""

    owners: Tensor
    items: Tensor
    rows: Tensor
    devices: Tensor
    scorers: Tensor

    def mean(self, items: int) -> State:
        """An item's row is averaged over the devices that touched it."""
        total = self.rows.new_zeros(items, self.rows.shape[1]).index_add_(0, self.items, self.rows)
        counts = self.items.bincount(minlength=items).clamp_min(1)
        return {"items": total / counts[:, None], "scorer": self.scorers.mean(0)}

    def logged(self) -> "Updates":
        """Each device keeps its largest rows."""
        order = np.lexsort((-self.rows.norm(dim=1).numpy(), self.owners.numpy()))
        owners, counts = self.owners[order], self.owners.bincount()
        place = torch.arange(len(order)) - (counts.cumsum(0) - counts)[owners]
        return self._only(torch.from_numpy(order)[place < (LOGGED * counts[owners]).floor()])

    def of(self, devices: Tensor) -> "Updates":
        stays = torch.isin(self.devices, devices)
        staying = self._only(torch.isin(self.owners, devices))
        return staying._replace(devices=self.devices[stays], scorers=self.scorers[stays])

    def _only(self, kept: Tensor) -> "Updates":
        return self._replace(owners=self.owners[kept], items=self.items[kept], rows=self.rows[kept])


class Recommender(Family[Size]):
    """An item's row is its vector and then its bias. User vectors never leave the devices."""

    family = "recommender"
    summary = "Collaborative filtering with a device per user, from a table of user and item"
    measure = "hit rate at 10"
    settings = Size
    needs_labels = False
    train_share = 0.6
    training: ClassVar[dict[str, Any]] = {"rounds": 12, "epochs": 10, "lr": 0.3}

    def __init__(self, options: Size, encoding: Encoding, records: Records, trained: Rows) -> None:
        super().__init__(options, encoding, replace(records, x=records.x.long()), trained)
        self.users, self.items = (self.records.x.amax(0) + 1).tolist()
        if self.users * self.items > MOST_PAIRS or self.items < 2 * HITS:
            raise InputError(
                f"The data has {self.users:,} users and {self.items:,} items. Give {2 * HITS} "
                f"items or more, and at most {MOST_PAIRS:,} users times items."
            )

    @classmethod
    def fit_encoding(cls, data: Dataset, drop: Sequence[str]) -> Encoding:
        names = column_for(data, *USER), column_for(data, *ITEM)
        columns = [Codes(name=name, categories=values_of(data, name)) for name in names]
        return Encoding(classes=UNLABELLED_CLASSES, columns=[*columns])

    @classmethod
    def partition(cls, data: Dataset) -> str:
        return f"by:{column_for(data, *USER)}"

    def usual_request(self, split: Split) -> str:
        """The most active user, since most have too few records for a verdict."""
        return f"client:{split.names[np.bincount(split.client).argmax()]}"

    @property
    def layout(self) -> Layout:
        size = self.options.dimension
        return {
            "items": (torch.float32, (self.items, size + 1)),
            "scorer": (torch.float32, (size,)),
        }

    def start(self, plan: Federation) -> tuple[State, Tensor]:
        """The model, and the users' vectors."""
        rng, size = plan.torch_generator("start"), self.options.dimension
        items = 0.1 * torch.randn(self.items, size + 1, generator=rng)
        users = 0.1 * torch.randn(self.users, size, generator=rng)
        return {"items": items, "scorer": torch.ones(size)}, users

    def kept_per_round(self, plan: Federation) -> int:
        return round(len(plan.rows) * (1 + NEGATIVES) * LOGGED * (self.options.dimension + 5) * 4)

    def fit(self, plan: Federation) -> Iterator[Stage]:
        model, users = self.start(plan)
        for number in range(plan.rounds):
            updates = self.on_devices(model, users, plan, number, int(plan.recipe.epochs))
            model = {name: model[name] + step for name, step in updates.mean(self.items).items()}
            yield Stage(model, updates.logged()._asdict())

    def on_devices(
        self, model: State, vectors: Tensor, plan: Federation, number: int, epochs: int
    ) -> Updates:
        """Every device at once, each on its own copies of the rows. `vectors` learn in place."""
        users, liked = self.records.x[plan.rows].T
        others = self._negatives(
            model, vectors, users, liked, plan.torch_generator("negatives", number)
        )
        pairs = torch.cat([users * self.items + liked, others])
        pairs, first = map(torch.from_numpy, np.unique(pairs, return_index=True))
        owners, items, truth = pairs // self.items, pairs % self.items, (first < len(users)).float()
        counts = owners.bincount(minlength=self.users).clamp_min(1)[:, None]
        start, lr = model["items"][items], plan.recipe.lr
        rows, biases = start[:, :-1].clone(), start[:, -1].clone()
        scorers = model["scorer"].repeat(self.users, 1)
        for _ in range(epochs):
            tastes = (vectors * scorers).index_select(0, owners)
            errors = (torch.linalg.vecdot(tastes, rows) + biases).sigmoid_().sub_(truth)[:, None]
            pull = torch.zeros_like(vectors).index_add_(0, owners, errors * rows) / counts
            rows.addcmul_(errors, tastes, value=-lr)
            biases.sub_(errors[:, 0], alpha=lr)
            steps = pull * scorers, pull * vectors
            vectors.sub_(steps[0], alpha=USER_RATE * lr)
            scorers.sub_(steps[1], alpha=SCORER_RATE * lr)
        devices, moved = users.unique(), torch.cat([rows, biases[:, None]], 1) - start
        return Updates(owners, items, moved, devices, scorers[devices] - model["scorer"])

    def _negatives(
        self, model: State, vectors: Tensor, users: Tensor, liked: Tensor, rng: torch.Generator
    ) -> Tensor:
        """As `user * items + item`. Half lie near the user's vector, half near its centroid."""
        items, nearest, drawn = model["items"][:, :-1], max(1, int(NEAREST * self.items)), []
        centroids = torch.zeros_like(vectors).index_add_(0, users, items[liked])
        for query in (vectors * model["scorer"], centroids):
            near = np.argpartition((-query @ items.T).numpy(), nearest - 1)[:, :nearest]
            picks = torch.randint(nearest, (NEGATIVES // 2, len(users)), generator=rng)
            drawn.append((users * self.items + torch.from_numpy(near)[users, picks]).flatten())
        return torch.cat(drawn)

    def _tastes(self, items: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """The whitened item table, and for each record the mean of its user's other items there.

        A deleted user has no vector any more, so it is fitted anew, as anyone who knows the
        user's items could: this is the linear discriminant of those items from all items."""
        centred = (items - items.mean(0)).double()
        moment = centred.T @ centred / len(items)
        damped = moment + (1e-4 * moment.trace() + 1e-20) * torch.eye(len(moment))
        white = (centred @ torch.linalg.cholesky(damped.inverse())).float()
        users, liked = self.records.x.T
        totals = white.new_zeros(self.users, white.shape[1]).index_add_(0, users, white[liked])
        others = (users.bincount()[users[rows]] - 1).clamp_min(1)
        return white, (totals[users[rows]] - white[liked[rows]]) / others[:, None]

    @cached_property
    def _distractors(self) -> Tensor:
        """For each user, fixed items that they do not have, as far as there are such."""
        chances = torch.rand(self.users, self.items, generator=torch.Generator().manual_seed(0))
        chances[self.records.x[:, 0], self.records.x[:, 1]] = -1
        return chances.topk(min(DISTRACTORS, self.items // 2)).indices

    def predict(self, state: State, rows: Rows, shift: Tensor | None = None) -> Predictions:
        (white, tastes), (users, liked) = self._tastes(state["items"], rows), self.records.x[rows].T
        scores, hits = torch.linalg.vecdot(white[liked], tastes), []
        for part in torch.arange(len(rows)).split(2000):
            others = (white[self._distractors[users[part]]] @ tastes[part, :, None])[..., 0]
            hits.append((others >= scores[part, None]).sum(1) < HITS)
        return Predictions.from_scores(scores - tastes.square().sum(1) / 2, torch.cat(hits))

    def model(self, state: State) -> "FittedRecommender":
        return FittedRecommender(self, state)


class FittedRecommender(Fitted[Recommender]):
    def record_weights(self, batch: Batch) -> Tensor:
        return self.weights["items"][self.learner.records.x[batch.rows, 1]]
