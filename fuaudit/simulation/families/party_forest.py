"""A random forest over parties that own columns (Liu et al. 2021), without its encryption."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor

from fuaudit.arrays import Array, Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.data.partitions import Split
from fuaudit.errors import InputError
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.seeds import generator
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.families import trees
from fuaudit.simulation.families.base import Family, Layout, Stage
from fuaudit.simulation.federated.fedavg import Federation


class Shape(Options):
    trees: int = Field(default=100, ge=1, le=5000)
    depth: int = Field(default=10, ge=1, le=100)


class PartyForest(Family[Shape]):
    """Columns are dealt to the parties in turn. Every party has every training record, and the
    server has the labels."""

    family = "party-forest"
    summary = "A random forest over parties that own columns"
    clients_own_columns = True
    settings = Shape
    training: ClassVar[dict[str, Any]] = {"clients": 5}
    parties = 0

    def shared_out(self, parties: int) -> None:
        if not 2 <= parties <= self._columns.max() + 1:
            raise InputError(
                f"--clients {parties}: give 2 to {self._columns.max() + 1}, as each owns a column."
            )
        self.parties = parties

    @cached_property
    def _columns(self) -> Rows:
        """For each input, the column that it encodes."""
        widths = [column.width for column in self.encoding.columns] or [1] * self.width
        return np.repeat(np.arange(len(widths)), widths)

    def inputs_owned_by(self, clients: Iterable[int]) -> Rows:
        return np.flatnonzero(np.isin(self._columns % self.parties, [*clients]))

    def reads(self, state: State, inputs: Rows) -> bool:
        return bool(np.isin(state["feature"], inputs).any())

    def usual_request(self, split: Split) -> str:
        return f"client:{self.parties - 1}"

    @property
    def layout(self) -> Layout:
        return {**trees.tree_layout(self.classes), "owner": (torch.int64, (None,))}

    def is_sound(self, state: State) -> bool:
        return trees.are_sound(state, self.width)

    def predict(self, state: State, rows: Rows, shift: Tensor | None = None) -> Predictions:
        logits = trees.logits_of(state, self.inputs(rows, shift).numpy())
        return Predictions.from_logits(logits, self.labels(rows))

    def fit(self, plan: Federation) -> Iterator[Stage]:
        x = self.inputs(self.trained).numpy()
        grown = [
            self.grown(x, self.bootstrap(plan, tree), plan.clients, 0, plan.sklearn_seed(tree))
            for tree in range(self.options.trees)
        ]
        yield Stage(trees.joined(grown), {})

    def bootstrap(self, plan: Federation, tree: int) -> Rows:
        """Positions among the training records."""
        count = len(self.trained)
        return generator(plan.seed, "bootstrap", tree).integers(count, size=count)

    def grown(
        self, x: Array, drawn: Rows, parties: Collection[int], depth: int, seed: int
    ) -> trees.Nodes:
        """A subtree from `depth` down, on the `drawn` rows of `x` and those parties' columns."""
        inputs, labels = self.inputs_owned_by(parties), self.labels(self.trained[drawn])
        deepest = self.options.depth - depth
        tree = DecisionTreeClassifier(max_depth=deepest, max_features="sqrt", random_state=seed)
        tree.fit(x[np.ix_(drawn, inputs)], labels)
        nodes = trees.nodes_of(tree, tree.classes_, self.classes)
        splits, feature = nodes["feature"] != trees.LEAF, inputs[nodes["feature"]]
        return nodes | {
            "feature": np.where(splits, feature, trees.LEAF),
            "owner": np.where(splits, self._columns[feature] % self.parties, trees.LEAF),
        }


def columns_of(learner: Learner, clients: Iterable[int]) -> list[str]:
    """Those that these clients own. In any other family, they own records."""
    if not isinstance(learner, PartyForest):
        return []
    return learner.encoding.names_of(learner.inputs_owned_by(clients))
