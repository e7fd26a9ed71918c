"""Training a shadow, and then unlearning some of its records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import torch

from fuaudit import progress
from fuaudit.arrays import Rows
from fuaudit.data.records import Records
from fuaudit.errors import InputError, cause_of
from fuaudit.models.protocols import Batch, Model, Resumable, Trainable
from fuaudit.models.state import State, non_finite, size_in_bytes
from fuaudit.seeds import derive
from fuaudit.simulation.engine.engine import Engine, Network
from fuaudit.simulation.engine.keys import key_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.precision import reduced_on
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation, fedavg
from fuaudit.simulation.federated.history import History, Level, MemoryHistory
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion
from fuaudit.simulation.unlearners.retrain import Retrain

T = TypeVar("T")
# In bytes of weights times records passed. For less, an interim analysis costs more than it saves.
COSTLY = 4e12
RELEARNING_ROUNDS = 5
RELEARNING = "Running the relearning test"


@dataclass(frozen=True)
class Job:
    """Train on the clients' rows, then have each of `methods` remove `forget` from that model."""

    clients: Mapping[int, Rows]
    forget: Rows
    seed: int
    methods: tuple[Unlearner, ...] = ()
    keeps_history: bool = False

    @property
    def rows(self) -> Rows:
        return np.concatenate([*self.clients.values()])

    @property
    def history_level(self) -> Level:
        levels = [method.history_level for method in self.methods]
        if self.keeps_history or "updates" in levels:
            return "updates"
        return "globals" if "globals" in levels else "none"


@dataclass(frozen=True)
class Trained:
    before: Model
    afters: list[Model]
    history: History | None = None
    failures: dict[int, str] = field(default_factory=dict)
    """By its place in `afters`, where the before model then stands."""


class Trainer(ABC):
    """It trains models as the before model was trained. Nothing reaches the disk."""

    records: Records

    @property
    @abstractmethod
    def recipe(self) -> object:
        """All that it does to a job, as plain values where it can be told by them."""

    @abstractmethod
    def train(self, jobs: Sequence[Job], apart: bool = False) -> Iterator[Trained]:
        """With `apart`, each method runs by itself, and its failure is noted and not raised."""

    @abstractmethod
    def relearned(self, after: Model, forget: Rows, retained: Rows, seed: int) -> Model | None:
        """`after`, trained on gently without `forget`. None for a kind that cannot go on."""

    def work(self, job: Job) -> float:
        """In records passed through a model."""
        return len(job.rows) + len(job.methods) * (len(job.rows) - len(job.forget))

    def at_once(self, jobs: Sequence[Job]) -> int:
        return 1

    def is_costly(self, work: float) -> bool:
        """Whether it pays to look at half of the shadows first."""
        return True

    def fingerprint(self, spare: Rows) -> str:
        return key_of(self.records.fingerprints)

    def within_memory(self, work: Callable[[], T]) -> T:
        return work()

    @property
    def device(self) -> torch.device:
        return self.records.x.device


class Refitter(Trainer):
    """For a model that can train another like itself. Its only method is retraining."""

    def __init__(self, model: Trainable, records: Records) -> None:
        self.model, self.records = model, records

    @property
    def recipe(self) -> object:
        return self.model.recipe

    def train(self, jobs: Sequence[Job], apart: bool = False) -> Iterator[Trained]:
        for job in jobs:
            kept, same = np.setdiff1d(job.rows, job.forget), Retrain(same_start=True)
            seeds = [job.seed if m == same else derive(job.seed, "retrain") for m in job.methods]
            yield Trained(
                self._fit(np.sort(job.rows), job.seed), [self._fit(kept, s) for s in seeds]
            )

    def relearned(self, after: Model, forget: Rows, retained: Rows, seed: int) -> Model | None:
        if not isinstance(after, Resumable):
            return None
        progress.note(RELEARNING)
        return after.train_more(Batch(self.records, retained), seed)

    def _fit(self, rows: Rows, seed: int) -> Model:
        model = self.model.train_like(Batch(self.records, rows), derive(seed))
        progress.advance(len(rows))
        return model


class FederatedTrainer(Trainer):
    """The simulator. Central training is a federation of one client."""

    def __init__(self, learner: Learner, federation: Federation) -> None:
        self.learner, self.federation, self.records = learner, federation, learner.records

    @property
    def recipe(self) -> Federation:
        return replace(self.federation, clients={})

    def work(self, job: Job) -> float:
        federation = replace(self.federation, clients=job.clients)
        unlearning = sum(method.epochs(federation) for method in job.methods)
        return len(job.rows) * federation.epochs + (len(job.rows) - len(job.forget)) * unlearning

    def at_once(self, jobs: Sequence[Job]) -> int:
        if not isinstance(self.learner, Engine):
            return 1
        clients, afters = len(jobs[0].clients), max(len(job.methods) for job in jobs)
        rounds = self.federation.rounds * any(job.history_level == "updates" for job in jobs)
        return self.learner.at_once(clients, (clients + 1) * (rounds + 3) + afters)

    def is_costly(self, work: float) -> bool:
        if not isinstance(self.learner, Engine) or self.learner.at_once(1, 1) == 1:
            return True
        return work * size_in_bytes(self.learner.module.state_dict()) > COSTLY

    def fingerprint(self, spare: Rows) -> str:
        return self.learner.fingerprint(spare)

    def within_memory(self, work: Callable[[], T]) -> T:
        return self.learner.within_memory(work)

    def train(self, jobs: Sequence[Job], apart: bool = False) -> Iterator[Trained]:
        """A few at a time, so that memory does not grow with the jobs."""
        width = self.at_once(jobs)
        for first in range(0, len(jobs), width):
            with reduced_on(self.device):
                trained = self.learner.run(
                    [self._program(job, apart) for job in jobs[first:][:width]]
                )
            yield from trained

    def relearned(self, after: Model, forget: Rows, retained: Rows, seed: int) -> Model | None:
        if not isinstance(after, Network):
            return None
        job = self.federation.without(forget).continued(RELEARNING_ROUNDS)
        job = replace(job, recipe=replace(job.recipe, lr=job.recipe.lr / 3), seed=seed)
        with progress.stage(RELEARNING, len(job.rows) * job.epochs):
            (weights,) = after.learner.run([fedavg(job, after.weights)])
        return after.learner.model(weights)

    def _program(self, job: Job, apart: bool) -> Program[Trained]:
        learner, history, afters, failures = self.learner, MemoryHistory(job.history_level), [], {}
        federation = replace(self.federation, clients=job.clients, seed=job.seed)
        before = _finite((yield from federation.trained(learner, history)))
        for number, method in enumerate(job.methods):
            deletion = Deletion(learner, federation, job.forget, before, history, job.seed)
            if not apart:
                afters.append(_finite((yield from method.program(deletion))))
                continue
            try:
                afters.append(_finite(*learner.run([method.program(deletion)])))
            except Exception as error:
                afters.append(before)
                failures[number] = cause_of(error)
        kept = history if job.keeps_history else None
        return Trained(learner.model(before), [*map(learner.model, afters)], kept, failures)


def _finite(model: State) -> State:
    if non_finite(model):
        raise InputError("A shadow model diverged to NaN weights. Give a lower --lr.")
    return model
