"""What the engine is asked to do, stated for one model."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypeAlias, TypeVar

from torch import Tensor

from fuaudit.arrays import Rows
from fuaudit.models.state import State

T = TypeVar("T")
Trainer = Callable[[Tensor, Tensor, State, int], State]
OptimizerName = Literal["sgd", "adam", "adamw"]


@dataclass(frozen=True)
class Recipe:
    optimizer: OptimizerName = "sgd"
    lr: float = 0.1
    momentum: float = 0.0
    weight_decay: float = 0.0
    epochs: float = 1
    batch_size: int = 32
    label_smoothing: float = 0
    dropout: float = 0
    clip: float = 0
    """Above 0, steps are those of DP-SGD."""
    noise_multiplier: float = 0
    secret: int = field(default=0, repr=False)
    trainer: Trainer | None = None
    """The user's own training, in place of all the above: (x, y, start, seed) to weights."""


@dataclass(frozen=True, eq=False)
class Credit:
    """Asks the loop to sum the part of a task's gradients that comes from some of its records."""

    shares: Tensor
    """How much of each of the engine's records to count."""
    total: State = field(default_factory=dict)
    """That part, summed over the steps. Empty while no such record was seen."""


@dataclass(frozen=True, eq=False)
class Task:
    """Train one model from `start` on `rows` of the engine's records.

    The optional rules see this model alone, however many train beside it.
    """

    start: State
    rows: Rows
    recipe: Recipe
    seed: int
    loss: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    """(logits, labels, rows) of a batch to one loss per record. Default: cross-entropy."""
    gradient_rule: Callable[[State, State, Tensor], None] | None = None
    """Given (parameters, gradients, rows), changes the gradients in place before each step."""
    projection: Callable[[State, Tensor], None] | None = None
    """Given (parameters, rows), changes the parameters in place after each step."""
    credit: Credit | None = None

    @property
    def batch_size(self) -> int:
        return max(1, min(self.recipe.batch_size, len(self.rows)))

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    @property
    def steps(self) -> int:
        return math.ceil(self.recipe.epochs * self.steps_per_epoch)


Program: TypeAlias = Generator[list[Task], list[State], T]
"""A procedure for one model, such as FedAvg or an unlearner.

It yields the tasks that it needs next and is sent their trained weights, so the engine can run
many programs in step and stack the tasks of all of them.
"""


def together(programs: Sequence[Program[T]]) -> Program[list[T]]:
    """Runs programs in step, asking for the tasks of all of them at once."""
    results: dict[int, T] = {}
    replies: dict[int, list[State] | None] = dict.fromkeys(range(len(programs)))
    while replies:
        wanted: dict[int, list[Task]] = {}
        for index, reply in replies.items():
            program = programs[index]
            try:
                wanted[index] = next(program) if reply is None else program.send(reply)
            except StopIteration as end:
                results[index] = end.value
        trained = iter((yield [task for tasks in wanted.values() for task in tasks]))
        replies = {index: list(islice(trained, len(tasks))) for index, tasks in wanted.items()}
    return [results[index] for index in range(len(programs))]


def at_once(result: T) -> Program[T]:
    """A program that has nothing to train."""
    yield from ()
    return result
