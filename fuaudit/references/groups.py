"""Shadow groups: the fewest jobs that can be scored by themselves.

A group is what a worker is sent, and its `Shadows` are what comes back and what the cache keeps.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from fuaudit.audit.attacks import needs_of
from fuaudit.audit.predictions import Predictions, References
from fuaudit.audit.table import Online, Pair, Shadows
from fuaudit.models.protocols import Model
from fuaudit.references.jobs import MOST_AFTERS, Variants, plan_online, plan_pairs, plan_references
from fuaudit.scoring.case import ASSUMED_DELETION
from fuaudit.scoring.scorer import Scorer
from fuaudit.scoring.target import Target
from fuaudit.simulation.engine.precision import fast_products
from fuaudit.simulation.trainers import Job, Trained, Trainer

FEWEST_CLASS_REFERENCES = 3
UNSEEN = 2000
Purpose = Literal["pairs", "classes", "online"]


@dataclass(frozen=True)
class Group:
    purpose: Purpose
    jobs: tuple[Job, ...]
    also: Literal["", "borrowed", "alone"] = ""
    """Other pairs than its jobs make: the first job's model as a retraining of the second's, or
    each model with itself, for attacks on one model."""

    @property
    def models(self) -> int:
        return sum(1 + len(job.methods) for job in self.jobs)


def plan_groups(target: Target, variants: Variants, models: int) -> Iterator[Group]:
    """For that many shadow models. The plan for more begins with the same groups."""
    case, scorer, needs = target.case, target.scorer, needs_of(target.lineup)
    sets, seed, unlearns = case.sets, scorer.seed, "online-unlearned" in needs
    online = models // 2 // (1 + unlearns) * ("online" in needs)
    left = models - online * (1 + unlearns)
    for_classes = left // 2 if len(sets.deleted_classes) else 0
    for_classes *= for_classes >= FEWEST_CLASS_REFERENCES
    left -= for_classes
    is_alone, unseen = target.lineup.deletion is None, scorer.rows[scorer.sample.attacker_unseen]
    most = None if case.context.knows_forget else ASSUMED_DELETION
    jobs = plan_pairs(sets, unseen, [[]] if is_alone else variants, left, seed, most)
    jobs = (replace(job, keeps_history="history" in needs) for job in jobs)
    # Where the method is unknown, one job's model stands for the next one's, retrained.
    borrows = len(variants[0]) != 1 or left <= 2
    for number, couple in enumerate(iter(lambda: tuple(islice(jobs, 2)), ())):
        if 2 * number >= MOST_AFTERS:
            yield Group("pairs", couple)
        else:
            yield Group("pairs", couple, "alone" if is_alone else "borrowed" if borrows else "")
    for job in plan_references(sets, for_classes, seed):
        yield Group("classes", (job,))
    for job in plan_online(sets, scorer.online_suspects, case.methods[:unlearns], online, seed):
        yield Group("online", (job,))


def train_groups(
    trainer: Trainer, scorer: Scorer, variants: int, groups: Sequence[Group]
) -> list[Shadows]:
    """Their jobs train together. Jobs start afresh each time, so a failed try leaves no trace.

    `variants` is the number of methods under comparison, or 0 in a plain audit.
    """

    def attempt(apart: bool) -> list[Shadows]:
        with fast_products():
            trained = trainer.train([job for group in groups for job in group.jobs], apart)
            return [_scored(scorer, variants, g, islice(trained, len(g.jobs))) for g in groups]

    try:
        return trainer.within_memory(lambda: attempt(False))
    except Exception:
        # One variant's failure must take no other with it.
        if not variants:
            raise
    return trainer.within_memory(lambda: attempt(True))


def _scored(scorer: Scorer, variants: int, group: Group, results: Iterable[Trained]) -> Shadows:
    if group.purpose == "pairs":
        return _scored_pairs(scorer, variants, group, results)
    (trained,) = results
    if group.purpose == "classes":
        return Shadows(without_class=[scorer.score_classes(trained.before)])
    rows = scorer.online_suspects
    before, *after = (scorer.score(m, rows).margins for m in (trained.before, *trained.afters))
    is_member = np.isin(rows, group.jobs[0].forget)
    return Shadows(online=[Online(scorer.positions(rows), is_member, before, np.array(after))])


def _scored_pairs(
    scorer: Scorer, variants: int, group: Group, results: Iterable[Trained]
) -> Shadows:
    shadows, befores, candidates = Shadows(), [], scorer.sample.attacker_unseen
    for at, (job, trained) in enumerate(zip(group.jobs, results, strict=True)):
        before = scorer.predict(trained.before)
        befores.append((trained.before, before))
        for name, predictions in {"": before, **before.served}.items():
            signals = predictions.signals.astype(np.float32)
            signals[:, scorer.positions(job.rows)] = np.nan
            shadows.references.setdefault(name, References([])).signals.append(signals)
        # Each after model, its predictions, the job that trained it, and its variant.
        afters: list[tuple[Model, Predictions, int, int | None]] = []
        for number, model in enumerate(trained.afters):
            variant = number * variants // len(trained.afters)
            afters.append((model, scorer.predict(model), at, variant))
            if number in trained.failures:
                shadows.failures[variant] = trained.failures[number]
        if group.also == "alone" or (group.also == "borrowed" and at):
            partner = at if group.also == "alone" else 0
            afters.append((*befores[partner], partner, None))
        if not afters:
            continue
        deleted, seen = (
            scorer.positions(job.forget),
            np.isnan(shadows.references[""].margins(candidates)),
        )
        unseen = [
            candidates[~seen[at] & ~seen[by]][: max(UNSEEN, len(deleted))] for *_, by, _ in afters
        ]
        models = scorer.models(trained.before, [model for model, *_ in afters], trained.history)
        measured = zip(
            unseen, models.distances, scorer.measure(models, [deleted, *unseen]), strict=True
        )
        for (_, after, by, made_by), (rows, distance, extra) in zip(afters, measured, strict=True):
            references = (at,) if by == at else (at, by)
            shadows.pairs.append(
                Pair(before, after, rows, deleted, distance, extra, references, made_by)
            )
    return shadows
