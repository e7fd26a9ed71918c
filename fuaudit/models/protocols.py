"""What an audit asks of a model. Only `Model` is needed, and each ability adds evidence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from fuaudit.arrays import Array, Floats, Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.data.records import Records


@dataclass(frozen=True)
class Batch:
    """Some of an audit's records. Nothing is copied until a model asks for `x`."""

    records: Records
    rows: Rows
    shift: Tensor | None = None
    """What to add to the inputs, for a perturbed copy."""

    @property
    def x(self) -> Array:
        x = self.records.x[self.rows]
        return (x if self.shift is None else x + self.shift).cpu().numpy()

    @property
    def y(self) -> Rows:
        return self.records.y[self.rows].cpu().numpy()


@runtime_checkable
class Model(Protocol):
    def score_records(self, batch: Batch) -> Predictions:
        """With logits, it also gets the attacks and the defenses that need probabilities."""


@runtime_checkable
class Trainable(Protocol):
    def train_like(self, batch: Batch, seed: int) -> Model:
        """A new model that is trained as this one was. Without it there are no shadows."""

    @property
    def recipe(self) -> object:
        """What the cache knows that training by: plain values, or else a function."""


@runtime_checkable
class Resumable(Protocol):
    def train_more(self, batch: Batch, seed: int) -> Model:
        """This model after a little more training, for the relearning test."""


@runtime_checkable
class HasWeights(Protocol):
    @property
    def weights(self) -> Mapping[str, Any]:
        """Arrays or tensors by name, which show how far the unlearning moved the model."""


@runtime_checkable
class HasFeatures(Protocol):
    def features(self, batch: Batch) -> Floats:
        """What a new output layer could be fitted on, to relearn a deleted class."""


@runtime_checkable
class HasTrees(Protocol):
    def trees(self) -> list[bytes]:
        """What each tree learnt, to find one that was carried over from the before model."""


@runtime_checkable
class HasRecordWeights(Protocol):
    def record_weights(self, batch: Batch) -> Tensor:
        """The weights that serve each record alone, such as its item's, with the bias last."""
