"""Shadow jobs: plain values that say what to train, and the running of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuaudit.arrays import Rows, by_group
from fuaudit.audit.case import ASSUMED_DELETION, Case
from fuaudit.errors import InputError, cause_of
from fuaudit.models.state import State, non_finite
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.history import History, Level, MemoryHistory
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion

# Two shadows take different decoys, and a third of the records must stay unseen by both.
DECOY_SHARE = 1 / 3
FEWEST_DECOYS = 50
# More pairs than this teach an attack nothing new, where more references still calibrate it.
MOST_AFTERS = 16


@dataclass(frozen=True)
class ShadowJob:
    """Train a federation, then have each of `unlearners` remove `decoys` from it."""

    federation: Federation
    decoys: Rows
    unlearners: tuple[Unlearner, ...] = ()
    records_history: bool = False

    @property
    def models(self) -> int:
        return 1 + len(self.unlearners)

    @property
    def history_level(self) -> Level:
        levels = [own.history_level for own in self.unlearners]
        if self.records_history or "updates" in levels:
            return "updates"
        return "globals" if "globals" in levels else "none"

    @property
    def work(self) -> float:
        """Records passed through a model."""
        rows = len(self.federation.rows)
        unlearning = sum(own.epochs(self.federation) for own in self.unlearners)
        return rows * self.federation.epochs + (rows - len(self.decoys)) * unlearning


@dataclass(frozen=True)
class Trained:
    before: State
    afters: list[State]
    history: History | None
    failures: dict[int, str]
    """By its place in `afters`, where the before model then stands."""


def plan_pairs(case: Case, panel: Rows, models: int, seed: int) -> Iterator[ShadowJob]:
    """Jobs for `models` shadow models. Decoys from `panel` stand in for the forget set, so no
    shadow trains on a forgotten record."""
    per_job = min(2, len(case.unlearners))
    afters = max(0, min(MOST_AFTERS, models * per_job // (1 + per_job), models - 2))
    count = models - afters
    # A few forgotten records would give the attacks too few examples.
    slots = np.resize(case.forget, max(len(case.forget), FEWEST_DECOYS))
    if not case.forget_is_known:
        slots = generator(seed, "slots").permutation(slots)[:ASSUMED_DELETION]
    share = min(1, DECOY_SHARE * len(panel) / len(slots))
    supply = by_group(panel, case.strata[panel])
    for index in range(count):
        rng, homes, decoys = generator(seed, "decoys", index // 2), [], []
        for stratum, rows in by_group(slots, case.strata[slots]).items():
            available = rng.permutation(supply.get(stratum, panel[:0]))
            wanted = min(math.ceil(share * len(rows)), len(available) // 3)
            decoys.append(available[index % 2 :: 2][:wanted])
            homes.append(rng.permutation(rows)[: len(decoys[-1])])
        turns = range(index * per_job, min(afters, (index + 1) * per_job))
        methods = tuple(
            own[turn % len(own)] for own in case.rivals or [case.unlearners] for turn in turns
        )
        chosen = np.concatenate(decoys)
        if not len(chosen):
            raise InputError(
                "Too few shadow records are like the forgotten ones. Give more of their classes."
            )
        federation = _in_place_of(
            case, np.concatenate(homes), chosen, derive(seed, "shadow", index)
        )
        yield ShadowJob(federation, chosen, methods)


def plan_online(
    case: Case, suspects: Rows, count: int, unlearn: bool, seed: int
) -> Iterator[ShadowJob]:
    """Jobs that each train on half of `suspects`, forgotten records among them."""
    for index in range(count):
        half = generator(seed, "online", index // 2).permutation(suspects)[index % 2 :: 2]
        homes = np.resize(case.forget, len(half))
        federation = _in_place_of(case, homes, half, derive(seed, "online shadow", index))
        yield ShadowJob(federation, half, tuple(case.unlearners[: int(unlearn)]))


def plan_references(case: Case, models: int, seed: int) -> Iterator[ShadowJob]:
    """Jobs that train on the retained records alone."""
    none, seeds = case.forget[:0], [derive(seed, "reference", index) for index in range(models)]
    return (ShadowJob(_in_place_of(case, none, none, own), none) for own in seeds)


def _in_place_of(case: Case, homes: Rows, decoys: Rows, seed: int) -> Federation:
    """The federation without its forget set. Each decoy joins the client of its row in `homes`."""
    rng, redrawn = generator(seed, "stand-ins"), np.arange(len(case.labels))
    for own in by_group(case.stand_ins, case.labels[case.stand_ins]).values():
        redrawn[own] = rng.permutation(own)
    clients = {c: redrawn[rows] for c, rows in case.federation.without(case.forget).clients.items()}
    for client, rows in by_group(decoys, case.holder[homes]).items():
        clients[client] = np.concatenate([clients.get(client, rows[:0]), rows])
    return replace(case.federation, clients=dict(sorted(clients.items())), seed=seed)


def jobs_at_once(learner: Learner, jobs: Sequence[ShadowJob]) -> int:
    clients = len(jobs[0].federation.clients)
    rounds = jobs[0].federation.rounds if any(job.history_level == "updates" for job in jobs) else 0
    afters = max(len(job.unlearners) for job in jobs)
    return learner.at_once(clients, (clients + 1) * (rounds + 3) + afters)


def run_jobs(learner: Learner, jobs: Sequence[ShadowJob], apart: bool = False) -> Iterator[Trained]:
    """A few at a time, so that memory does not grow with the jobs. Nothing reaches the disk.

    With `apart`, each method runs by itself, and its failure is noted and not raised."""
    width = jobs_at_once(learner, jobs)
    for first in range(0, len(jobs), width):
        yield from learner.run([_program(learner, job, apart) for job in jobs[first:][:width]])


def _program(learner: Learner, job: ShadowJob, apart: bool) -> Program[Trained]:
    federation, history, afters, failures = job.federation, MemoryHistory(job.history_level), [], {}
    before = _sound((yield from federation.trained(learner, history)))
    for number, method in enumerate(job.unlearners):
        deletion = Deletion(learner, federation, job.decoys, before, history, federation.seed)
        if not apart:
            afters.append(_sound((yield from method.program(deletion))))
            continue
        try:
            afters.append(_sound(*learner.run([method.program(deletion)])))
        except Exception as error:
            afters.append(before)
            failures[number] = cause_of(error)
    return Trained(before, afters, history if job.records_history else None, failures)


def _sound(model: State) -> State:
    if non_finite(model):
        raise InputError("A shadow model diverged to NaN weights. Give a lower --lr.")
    return model
