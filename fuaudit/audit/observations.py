"""Choosing the records of an audit, training the shadows, and scoring every model on them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.evidence import Evidence, Outputs, Pair
from fuaudit.audit.case import Case
from fuaudit.audit.class_influence import measure_class_influence, view_class
from fuaudit.audit.intervals import Estimate
from fuaudit.audit.matching import draw_alike
from fuaudit.audit.shadows import ShadowJob, plan_pairs, plan_references, run_jobs
from fuaudit.errors import InputError
from fuaudit.models.state import State
from fuaudit.seeds import generator

SAMPLE = 5000
FEWEST_ALIKE = 6
FEWEST_CLASS_REFERENCES = 3


@dataclass(frozen=True)
class Observations:
    """`rows` maps the positions that all other fields use to the rows of the case."""

    rows: Rows
    forget: Rows
    holdout: Rows
    test: Rows
    """Unseen records of the classes that the model should keep."""
    retained: Rows
    evidence: Evidence
    class_influence: dict[str, Estimate]
    """Empty unless a whole class is deleted."""
    models_trained: int

    def split(self, scores: Floats) -> tuple[Floats, Floats]:
        return scores[self.forget], scores[self.holdout]

    def without(self, classes: Rows) -> "Observations":
        kept = ~np.isin(self.evidence.labels, classes)
        forget, holdout = (rows[kept[rows]] for rows in (self.forget, self.holdout))
        return replace(self, forget=forget, holdout=holdout)


def observe(case: Case, models: int, seed: int) -> Observations:
    rng, engine = generator(seed, "records"), case.engine
    holdout = draw_alike(case.holdout, case.forget, case.strata, SAMPLE, rng)
    panel = draw_alike(
        case.shadow, case.forget, case.strata, max(SAMPLE, 3 * len(case.forget)), rng
    )
    if min(len(holdout), len(panel)) < FEWEST_ALIKE:
        raise InputError(
            f"Only {len(holdout)} holdout and {len(panel)} shadow records are like the forgotten "
            f"ones, and an audit needs {FEWEST_ALIKE} of each. Give it more unseen records of "
            "their classes."
        )
    kept_classes = case.holdout[~np.isin(case.labels[case.holdout], case.deleted_classes)]
    known_retained = np.setdiff1d(case.retained, case.stand_ins)
    test, retained = (rng.permutation(rows)[:SAMPLE] for rows in (kept_classes, known_retained))
    # Shuffled, so that a suspect's position tells an attack nothing.
    rows = rng.permutation(np.unique(np.concatenate([case.forget, holdout, panel, test, retained])))
    position = np.full(len(case.labels), -1)
    position[rows] = np.arange(len(rows))
    labels = case.labels[rows]

    def outputs(state: State) -> Outputs:
        return Outputs(engine.logits(state, rows), labels)

    before, after = outputs(case.before), outputs(case.after)
    for name, own in (("before", before), ("after", after)):
        if not np.isfinite(own.logits).all():
            raise InputError(
                f"The {name} model's outputs overflow or are NaN. Check that checkpoint, and the "
                "scale of the data."
            )

    for_classes = models // 3 if len(case.deleted_classes) else 0
    for_classes *= for_classes >= FEWEST_CLASS_REFERENCES
    jobs = plan_pairs(case, panel, models - for_classes, seed)
    references = plan_references(case, for_classes, seed)
    work = sum(job.work for job in jobs + references)
    with progress.stage(f"Training {models} shadow models", work):
        trained = run_jobs(engine, jobs, outputs)
        class_influence = _class_influence(case, references, rng) if references else {}

    margins = np.stack([before.margins for before, *_ in trained])
    for own, job in zip(margins, jobs, strict=True):
        seen = position[job.federation.rows]
        own[seen[seen >= 0]] = np.nan
    known = position[panel]
    shadows = [_pair(i, jobs, trained, margins, known, position) for i in range(len(jobs))]
    target = Pair(before, after, known, known[:0], [*range(len(jobs))])
    suspects = np.sort(position[np.concatenate([case.forget, holdout])])
    return Observations(
        rows,
        position[case.forget],
        position[holdout],
        position[test],
        position[retained],
        Evidence(labels, suspects, target, shadows, margins, seed),
        class_influence,
        sum(job.models for job in jobs + references),
    )


def _pair(
    index: int,
    jobs: list[ShadowJob],
    trained: list[list[Outputs]],
    margins: Floats,
    known: Rows,
    position: Rows,
) -> Pair:
    """A job that unlearns nothing pairs with its neighbour, which lacks its decoys."""
    job = jobs[index]
    partner = index if job.unlearner else (index ^ 1 if index ^ 1 < len(jobs) else 0)
    unseen = known[~np.isnan(margins[[index, partner]][:, known]).any(0)]
    after = trained[index][1] if job.unlearner else trained[partner][0]
    others = [other for other in range(len(jobs)) if other not in (index, partner)]
    return Pair(trained[index][0], after, unseen, position[job.decoys], others or [partner])


def _class_influence(
    case: Case, references: list[ShadowJob], rng: np.random.Generator
) -> dict[str, Estimate]:
    forget = case.forget[np.isin(case.labels[case.forget], case.deleted_classes)]
    fit, test = (rng.permutation(rows)[:SAMPLE] for rows in (case.shadow, case.holdout))
    view = partial(view_class, case.engine, forget=forget, fit=fit, test=test)
    views = [own for (own,) in run_jobs(case.engine, references, view)]
    return measure_class_influence(view(case.before), view(case.after), views)
