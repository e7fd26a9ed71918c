"""Shadow jobs: plain values that say what to train, and the running of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from fuaudit.arrays import Rows
from fuaudit.audit.case import Case
from fuaudit.data.partitions import by_group
from fuaudit.engine.engine import Engine
from fuaudit.engine.task import Program
from fuaudit.errors import InputError
from fuaudit.federated.fedavg import Federation, fedavg
from fuaudit.federated.history import Round
from fuaudit.models.state import State, non_finite, size_in_bytes
from fuaudit.seeds import derive, generator
from fuaudit.unlearners.base import Need, Unlearner

T = TypeVar("T")
WAVE_BYTES = 256 << 20
# Two shadows take different decoys, and a third of the records must stay unseen by both.
DECOY_SHARE = 1 / 3


@dataclass(frozen=True)
class ShadowJob:
    """Train a federation, then have `unlearner`, if there is one, remove `decoys` from it."""

    federation: Federation
    decoys: Rows
    unlearner: Unlearner | None = None

    @property
    def models(self) -> int:
        return 2 if self.unlearner else 1

    @property
    def keeps_history(self) -> bool:
        return self.unlearner is not None and Need.HISTORY in self.unlearner.needs

    @property
    def work(self) -> float:
        """Records passed through a model."""
        rows = len(self.federation.rows)
        unlearning = self.unlearner.epochs(self.federation) if self.unlearner else 0
        return rows * self.federation.epochs + (rows - len(self.decoys)) * unlearning


def plan_pairs(case: Case, panel: Rows, models: int, seed: int) -> list[ShadowJob]:
    """Jobs for `models` shadow models. Decoys from `panel` stand in for the forget set, so no
    shadow trains on a forgotten record."""
    count = max(2, math.ceil(models / 2)) if case.unlearners else models
    slots, supply = (by_group(rows, case.strata[rows]) for rows in (case.forget, panel))
    share = min(1, DECOY_SHARE * len(panel) / len(case.forget))
    jobs = []
    for index in range(count):
        rng = generator(seed, "decoys", index // 2)
        stand_in = _redrawn(case, generator(seed, "stand-ins", index))
        stand_in[case.forget] = -1
        for stratum, rows in slots.items():
            available = rng.permutation(supply.get(stratum, panel[:0]))[index % 2 :: 2]
            chosen = available[: math.ceil(share * len(rows))]
            stand_in[rng.permutation(rows)[: len(chosen)]] = chosen
        clients = {client: stand_in[rows] for client, rows in case.federation.clients.items()}
        federation = replace(
            case.federation,
            clients={c: rows[rows >= 0] for c, rows in clients.items() if (rows >= 0).any()},
            seed=derive(seed, "shadow", index),
        )
        decoys = stand_in[case.forget]
        imitates = index < models - count
        unlearner = case.unlearners[index % len(case.unlearners)] if imitates else None
        jobs.append(ShadowJob(federation, decoys[decoys >= 0], unlearner))
    return jobs


def _redrawn(case: Case, rng: np.random.Generator) -> Rows:
    """For each row, the one that takes its place: stand-ins are shuffled within their class."""
    rows = np.arange(len(case.labels))
    for own in by_group(case.stand_ins, case.labels[case.stand_ins]).values():
        rows[own] = rng.permutation(own)
    return rows


def plan_references(case: Case, models: int, seed: int) -> list[ShadowJob]:
    """Jobs that train on the retained records alone."""
    retained = case.federation.without(case.forget)
    seeds = [derive(seed, "reference", index) for index in range(models)]
    return [ShadowJob(replace(retained, seed=own), case.forget[:0]) for own in seeds]


def run_jobs(
    engine: Engine, jobs: Sequence[ShadowJob], observe: Callable[[State], T]
) -> list[list[T]]:
    """What `observe` makes of each job's models, before then after. The weights are dropped."""
    clients = len(jobs[0].federation.clients)
    rounds = jobs[0].federation.rounds if any(job.keeps_history for job in jobs) else 0
    memory = size_in_bytes(engine.module.state_dict()) * (clients + 1) * (rounds + 3)
    width = max(1, min(WAVE_BYTES // memory, math.ceil(engine.strategy.height / clients)))
    results = []
    for first in range(0, len(jobs), width):
        results += engine.run([_program(engine, job, observe) for job in jobs[first:][:width]])
    return results


def _program(engine: Engine, job: ShadowJob, observe: Callable[[State], T]) -> Program[list[T]]:
    federation = job.federation
    history: list[Round] = []
    start = engine.initial(federation.initial_seed)
    models = [(yield from fedavg(federation, start, history if job.keeps_history else None))]
    if job.unlearner:
        unlearning = job.unlearner.program(
            engine, federation, job.decoys, models[0], history, federation.seed
        )
        models.append((yield from unlearning))
    if any(map(non_finite, models)):
        raise InputError("A shadow model diverged to NaN weights. Give a lower --lr.")
    return [observe(model) for model in models]
