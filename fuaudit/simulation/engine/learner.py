"""A kind of model that the simulator can train, bound to one set of records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.data.records import Records
from fuaudit.errors import InputError
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.protocols import Batch
from fuaudit.models.state import State
from fuaudit.simulation.engine.task import Program, Task, together

T = TypeVar("T")


class Learner(ABC):
    family: ClassVar[str]
    measure: ClassVar[str] = "accuracy"

    name: str
    records: Records
    device: torch.device

    @abstractmethod
    def predict(self, state: State, rows: Rows, shift: Tensor | None = None) -> Predictions:
        """`shift` is added to the records' inputs."""

    @abstractmethod
    def load(self, checkpoint: Checkpoint) -> State:
        """Strictly: a wrongly loaded model looks private."""

    @abstractmethod
    def fingerprint(self, spare: Rows) -> str:
        """Of the records, and of how it learns. It may try that out on the `spare` ones."""

    def model(self, state: State) -> "Fitted[Any]":
        """As an audit sees those weights."""
        return Fitted(self, state)

    def run(self, programs: Sequence[Program[T]]) -> list[T]:
        """Run programs in step, training the tasks of all of them together."""
        program = together(programs)
        try:
            tasks = next(program)
            while True:
                tasks = program.send(self.train(tasks) if tasks else [])
        except StopIteration as end:
            results: list[T] = end.value
            return results

    def train(self, tasks: Sequence[Task]) -> list[State]:
        """Each task's trained weights, in order."""
        raise not_a_network(self.name)

    def within_memory(self, work: Callable[[], T]) -> T:
        """Only a network can run out of a device's memory, and try again with less at once."""
        return work()

    def margins(self, state: State, rows: Rows, shift: Tensor | None = None) -> Floats:
        return self.predict(state, rows, shift).margins

    def utility(self, state: State, rows: Rows) -> float:
        return float(self.predict(state, rows).utility.mean(dtype=float))

    def labels(self, rows: Rows) -> Rows:
        return Batch(self.records, rows).y


def not_a_network(model: str) -> InputError:
    return InputError(f"This needs a neural network, and the model is {model}.")


Kind = TypeVar("Kind", bound=Learner)


@dataclass(frozen=True, eq=False)
class Fitted(Generic[Kind]):
    """A `Model` that has weights."""

    learner: Kind
    weights: State

    def score_records(self, batch: Batch) -> Predictions:
        return self.learner.predict(self.weights, batch.rows, batch.shift)
