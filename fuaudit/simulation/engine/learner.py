"""All that an audit needs of a family of models, bound to one set of records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fuaudit.arrays import Floats, Rows
from fuaudit.data.records import Records
from fuaudit.errors import OUT_OF_MEMORY, InputError
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.scores import margins
from fuaudit.models.state import State
from fuaudit.simulation.engine.task import Program, Task, together

if TYPE_CHECKING:
    from fuaudit.simulation.engine.engine import Engine

T = TypeVar("T")
Offer = Literal["posteriors", "gradients", "own rows"]
"""What some attacks need beyond a score: class probabilities, a network, or weights per record."""


class Predictions(NamedTuple):
    margins: Floats
    """The score: higher for a record that the model fits, and about as large as log-odds."""
    utility: Floats
    """Its mean is the family's `measure`. At most 1."""
    logits: Floats
    """`[records, classes]`, with no columns unless the family offers posteriors."""

    @classmethod
    def from_logits(cls, logits: Floats, labels: Rows) -> "Predictions":
        return cls(margins(logits, labels), (logits.argmax(1) == labels).astype(np.float32), logits)

    @classmethod
    def from_scores(cls, scores: Tensor, utility: Tensor) -> "Predictions":
        none = np.empty((len(scores), 0), np.float32)
        return cls(scores.double().numpy(), utility.float().numpy(), none)


class Learner(ABC):
    family: ClassVar[str]
    measure: ClassVar[str] = "accuracy"
    offers: ClassVar[frozenset[Offer]] = frozenset()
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

    @property
    def network(self) -> "Engine":
        raise InputError(f"This needs a neural network, and the model is {self.name}.")

    def inputs_owned_by(self, clients: Iterable[int]) -> Rows:
        """Where clients own columns and not records."""
        return np.arange(0)

    def reads(self, state: State, inputs: Rows) -> bool:
        """Whether the model visibly uses any of these, on however few records."""
        return False

    def input_names(self, inputs: Rows) -> list[str]:
        return [*map(str, inputs)]

    def parts_kept(self, before: State, after: State) -> int:
        """How many of the after model's voters are copies of the before model's."""
        return 0

    def row_changes(self, before: State, after: State, rows: Rows) -> Floats:
        """For a family that offers its own rows: measures of how each record's weights moved."""
        return np.empty((len(rows), 0))

    def features(self, state: State, rows: Rows) -> Floats:
        """What a new output layer could be fitted on."""
        own = self.predict(state, rows)
        return own.logits if own.logits.size else own.margins[:, None]

    def at_once(self, clients: int, copies: int) -> int:
        """How many federations train together, if each holds that many copies of the model."""
        return 1

    def shrink(self) -> bool:
        """Trains fewer together from now on, if it can."""
        return False

    def within_memory(self, work: Callable[[], T]) -> T:
        """Starts `work` afresh, with fewer models or records at once, for as long as that helps."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError as error:
                if not self.shrink():
                    raise InputError(OUT_OF_MEMORY) from error

    def train(self, tasks: Sequence[Task]) -> list[State]:
        """Each task's trained weights, in order."""
        return self.network.train(tasks) if tasks else []

    def run(self, programs: Sequence[Program[T]]) -> list[T]:
        """Run programs in step, training the tasks of all of them together."""
        program = together(programs)
        try:
            tasks = next(program)
            while True:
                tasks = program.send(self.train(tasks))
        except StopIteration as end:
            results: list[T] = end.value
            return results

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        gpus = [self.device.index] if self.device.type == "cuda" else []
        with torch.random.fork_rng(gpus):
            for rng in [torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)]:
                rng.manual_seed(seed)
            yield

    def margins(self, state: State, rows: Rows, shift: Tensor | None = None) -> Floats:
        return self.predict(state, rows, shift).margins

    def utility(self, state: State, rows: Rows) -> float:
        return float(self.predict(state, rows).utility.mean(dtype=float))

    def labels(self, rows: Rows) -> Rows:
        return self.records.y[torch.as_tensor(rows, device=self.device)].cpu().numpy()
