"""Getting an audit's shadows: from the cache, or else by training them in waves on the workers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import pandas as pd

from fuaudit import progress
from fuaudit.audit.lots import Lot, Purpose, plan_lots, score_lots, shadows_of
from fuaudit.audit.observations import Observer, Shadows
from fuaudit.audit.shadows import jobs_at_once
from fuaudit.references.cache import Arrays, Cache
from fuaudit.settings import AuditOptions
from fuaudit.simulation.engine import budget
from fuaudit.simulation.engine.devices import usable_cores
from fuaudit.simulation.engine.keys import holds_code, key_of
from fuaudit.simulation.engine.ray_workers import RayWorkers
from fuaudit.simulation.engine.workers import Processes, ThisProcess, Workers, can_fork

# The rest of a budget is for the verdict.
SHADOWS_SHARE = 0.8
PLANNED_AT_ONCE = 64
# In records passed through a model. Less is done before processes have started.
LITTLE_WORK = 20_000


class Waves:
    """Close it, to stop its workers."""

    def __init__(self, observer: Observer, options: AuditOptions) -> None:
        self.observer, self.options = observer, options
        self.cache = Cache.opened() if options.cache and not observer.case.rivals else None
        self.scored: dict[str, Arrays] = {}
        self.cached: set[str] = set()
        self.workers: Workers | ThisProcess | None = None
        self.canaries: dict[Purpose, str] = {}

    def close(self) -> None:
        if self.workers:
            self.workers.close()
        if self.cache:
            self.cache.trim()

    def shadows(self, models: int) -> Shadows:
        """As many of them as the budget allows."""
        done: list[tuple[Purpose, Arrays]] = []
        trained = cached = 0
        work = sum(
            lot.work for lot in plan_lots(self.observer, models) if key_of(lot) not in self.scored
        )
        with progress.stage(f"Training {models} shadow models", work):
            for lots in _batched(plan_lots(self.observer, models)):
                named = {key_of(lot): lot for lot in lots}
                self._score({name: lot for name, lot in named.items() if name not in self.scored})
                for name, lot in named.items():
                    if name in self.scored:
                        done.append((lot.purpose, self.scored[name]))
                        cached += lot.models * (name in self.cached)
                        trained += lot.models * (name not in self.cached)
        return shadows_of(self.observer, done, trained, cached)

    def _score(self, lots: dict[str, Lot]) -> None:
        for name, lot in [*lots.items()] if self.cache else []:
            # A user's code is known only by what it does, so the first lot of a kind always trains.
            if lot.purpose not in self.canaries and holds_code(lot):
                self._train({name: lots.pop(name)}, ThisProcess(partial(score_lots, self.observer)))
                self.canaries[lot.purpose] = key_of(self.scored.get(name))
        for name in [*lots] if self.cache else []:
            if found := self.cache and self.cache.get(self._key(name, lots[name])):
                self.scored[name] = found
                self.cached.add(name)
                progress.advance(lots.pop(name).work)
        if lots and budget.seconds_left(SHADOWS_SHARE):
            self.workers = self.workers or self._chosen([*lots.values()])
            self._train(lots, self.workers, self.cache)

    def _train(
        self, lots: dict[str, Lot], workers: Workers | ThisProcess, cache: Cache | None = None
    ) -> None:
        jobs = [job for lot in lots.values() for job in lot.jobs]
        fewest = len(jobs) / jobs_at_once(self.observer.case.learner, jobs)
        count = min(len(lots), workers.count * math.ceil(fewest / workers.count))
        # Dealt in turn, so that the waves are about as long.
        waves = [[*lots][first::count] for first in range(count)]
        tasks = [[lots[name] for name in wave] for wave in waves]
        sizes = [sum(lot.work for lot in task) for task in tasks]
        left = partial(budget.seconds_left, SHADOWS_SHARE)
        for number, results in workers.results(tasks, sizes, left):
            for name, found in zip(waves[number], results, strict=True):
                self.scored[name] = found
                if cache:
                    cache.put(self._key(name, lots[name]), found)

    def _key(self, name: str, lot: Lot) -> str:
        return key_of(self._setting, self.canaries.get(lot.purpose), name)

    @cached_property
    def _setting(self) -> str:
        """All that a lot's scores depend on, besides the lot."""
        observer, case, sample = self.observer, self.observer.case, self.observer.sample
        source = case.learner.records.source
        return key_of(
            case.learner.fingerprint(case.shadow),
            observer.audited[0].margins,
            source.sha256 if source and isinstance(source.features, pd.DataFrame) else "",
            [sample.rows, sample.public, sample.panel, sample.kept, sample.test, sample.holdout],
            [case.forget, case.shadow, case.deleted_classes, observer.seed],
            [probe.__name__ for probe in observer.lineup.probes],
            [str(defense) for defense in case.output_defenses],
        )

    def _chosen(self, lots: Sequence[Lot]) -> Workers | ThisProcess:
        case, asked = self.observer.case, self.options.workers
        # Workers need neither of the audited models.
        bare = replace(case, before={}, after={}, history=None)
        work = partial(score_lots, replace(self.observer, case=bare))
        on_gpu = case.learner.device.type == "cuda"
        if isinstance(asked, str):
            return RayWorkers(work, asked, on_gpu)
        if asked is None:
            cores = usable_cores()
            # One thread each beats many on one model, unless that leaves most cores idle.
            are_enough = 2 * len(lots) >= cores or case.learner.at_once(1, 1) > 1
            is_worth = are_enough and sum(lot.work for lot in lots) > LITTLE_WORK
            is_safe = can_fork() and not holds_code([*lots])
            asked = min(cores, len(lots)) if is_worth and is_safe else 1
        return Processes(work, asked) if asked > 1 else ThisProcess(work)


def _batched(lots: Iterator[Lot]) -> Iterator[list[Lot]]:
    return iter(lambda: [*islice(lots, PLANNED_AT_ONCE)], [])
