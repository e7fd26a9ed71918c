"""Getting an audit's shadows: from the cache, or else by training them in batches on workers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import pandas as pd

from fuaudit import progress
from fuaudit.audit.table import Shadows
from fuaudit.references.cache import Cache
from fuaudit.references.groups import Group, Purpose, plan_groups, train_groups
from fuaudit.references.jobs import Variants
from fuaudit.scoring.target import Target
from fuaudit.settings import AuditOptions
from fuaudit.simulation.engine import budget
from fuaudit.simulation.engine.devices import usable_cores
from fuaudit.simulation.engine.keys import holds_code, key_of
from fuaudit.simulation.engine.ray_workers import RayWorkers
from fuaudit.simulation.engine.workers import Processes, ThisProcess, Workers, can_fork
from fuaudit.simulation.trainers import Trainer

# The rest of a budget is for the verdict.
SHADOWS_SHARE = 0.8
PLANNED_AT_ONCE = 64
# In records passed through a model. Less is done before processes have started.
LITTLE_WORK = 20_000


class ShadowPool:
    """Close it, to stop its workers. With `variants`, every shadow tries each of them."""

    def __init__(
        self, trainer: Trainer, target: Target, options: AuditOptions, variants: Variants = ()
    ) -> None:
        self.trainer, self.target, self.asked = trainer, target, options.workers
        self.plan = partial(plan_groups, target, variants or [target.case.methods])
        self.train = partial(train_groups, trainer, target.scorer, len(variants))
        self.cache = Cache.opened() if options.cache and not variants else None
        self.done: dict[str, Shadows] = {}
        self.work_done = 0.0
        self.workers: Workers | ThisProcess | None = None
        self.code_fingerprints: dict[Purpose, str] = {}

    def close(self) -> None:
        if self.workers:
            self.workers.close()
        if self.cache:
            self.cache.trim()

    def work(self, groups: Iterable[Group]) -> float:
        return sum(self.trainer.work(job) for group in groups for job in group.jobs)

    def shadows(self, models: int) -> Shadows:
        """As many of them as the budget allows."""
        shadows, planned = Shadows(), self.plan(models)
        # The plan is made twice, and never held whole, so that memory does not grow with it.
        work = self.work(self.plan(models)) - self.work_done
        self.work_done += work
        with progress.stage(f"Training {models} shadow models", work):
            while named := {key_of(group): group for group in islice(planned, PLANNED_AT_ONCE)}:
                self._get({name: group for name, group in named.items() if name not in self.done})
                shadows = sum((self.done[name] for name in named if name in self.done), shadows)
        return shadows.first(shadows.reference_count)

    def _get(self, groups: dict[str, Group]) -> None:
        if self.cache:
            self._from_cache(groups, self.cache)
        if groups and budget.seconds_left(SHADOWS_SHARE):
            self.workers = self.workers or self._choose_workers([*groups.values()])
            self._train(groups, self.workers, self.cache)

    def _from_cache(self, groups: dict[str, Group], cache: Cache) -> None:
        """Takes out of `groups` those that it has dealt with."""
        for name, group in [*groups.items()]:
            # A user's code is known only by what it does, so one group of each kind always trains.
            if group.purpose not in self.code_fingerprints and holds_code(
                [self.trainer.recipe, group]
            ):
                self._train({name: groups.pop(name)}, ThisProcess(self.train))
                self.code_fingerprints[group.purpose] = key_of(self.done.get(name))
            elif found := cache.get(self._key(name, group), Shadows):
                self.done[name] = replace(found, cached=group.models)
                progress.advance(self.work([groups.pop(name)]))

    def _train(
        self, groups: dict[str, Group], workers: Workers | ThisProcess, cache: Cache | None = None
    ) -> None:
        jobs = [job for group in groups.values() for job in group.jobs]
        fewest = len(jobs) / self.trainer.at_once(jobs)
        count = min(len(groups), workers.count * math.ceil(fewest / workers.count))
        # Dealt in turn, so that the batches take about as long.
        batches = [[*groups][first::count] for first in range(count)]
        tasks = [[groups[name] for name in batch] for batch in batches]
        left = partial(budget.seconds_left, SHADOWS_SHARE)
        for number, results in workers.results(tasks, [*map(self.work, tasks)], left):
            for name, shadows in zip(batches[number], results, strict=True):
                self.done[name] = replace(shadows, trained=groups[name].models)
                if cache:
                    cache.put(self._key(name, groups[name]), shadows)

    def _key(self, name: str, group: Group) -> str:
        return key_of(self._setting, self.code_fingerprints.get(group.purpose), name)

    @cached_property
    def _setting(self) -> str:
        """All that a group's scores depend on, besides the group."""
        scorer, sets, sample = self.target.scorer, self.target.case.sets, self.target.scorer.sample
        source = sets.records.source
        return key_of(
            [
                self.trainer.fingerprint(sets.shadow),
                self.trainer.recipe,
                self.target.before.margins,
            ],
            source.sha256 if source and isinstance(source.features, pd.DataFrame) else "",
            [sample.attacker_unseen, sample.attacker_retained, sample.test, sample.holdout],
            [scorer.rows, scorer.public, scorer.signals, [*map(str, scorer.defenses)], scorer.seed],
            [sets.forget, sets.shadow, sets.deleted_classes],
        )

    def _choose_workers(self, groups: Sequence[Group]) -> Workers | ThisProcess:
        asked = self.asked
        if isinstance(asked, str):
            return RayWorkers(self.train, asked, self.trainer.device.type == "cuda")
        if asked is None:
            cores = usable_cores()
            # One thread each beats many on one model, unless that leaves most cores idle.
            are_enough = 2 * len(groups) >= cores or not self.trainer.is_costly(0)
            is_worth = are_enough and self.work(groups) > LITTLE_WORK
            is_safe = can_fork() and not holds_code([self.trainer.recipe, *groups])
            asked = min(cores, len(groups)) if is_worth and is_safe else 1
        return Processes(self.train, asked) if asked > 1 else ThisProcess(self.train)
