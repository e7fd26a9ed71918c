"""The audit of a deletion of columns. No record leaves, so the question is whether the model still
reacts to those columns, and whether their true values can be told from other people's."""

from collections.abc import Mapping

import numpy as np
import torch

from fuaudit.arrays import Floats, Rows, by_group
from fuaudit.audit.advice import conclude
from fuaudit.audit.baseline import check_regression
from fuaudit.audit.case import Case
from fuaudit.audit.checks import overruled, skipped
from fuaudit.audit.controls import FEWEST_RECORDS
from fuaudit.audit.gate import accuracy_check, score_checks
from fuaudit.audit.result import (
    Accuracies,
    AuditResult,
    Check,
    Control,
    Input,
    RecordScores,
    ShadowModels,
    Verdict,
)
from fuaudit.audit.sample import HOLDOUT, Sample
from fuaudit.models.state import State
from fuaudit.seeds import generator
from fuaudit.settings import AuditOptions, Limits

MOST_RECORDS, SWAPS = 10_000, 6
METHOD = (
    "Columns were deleted, not records. Each record is scored with its own values in them, "
    "and with "
    "those of others of its class. The attacks tell records that have their true values (forget) "
    "from records that have someone else's (holdout)."
)


def audit_columns(
    case: Case,
    options: AuditOptions,
    limits: Limits,
    inputs: Mapping[str, Input],
    baseline: AuditResult | None,
) -> AuditResult:
    learner, rng = case.learner, generator(options.seed, "columns")
    rows = rng.permutation(case.federation.rows)[:MOST_RECORDS]
    true, false = np.array_split(np.arange(len(rows)), 2)
    donors = [_donors(rows, case.labels, rng) for _ in range(1 + SWAPS)]
    donors[0][true] = rows[true]
    # Others of any class too: a column may tell a model the class and nothing more.
    donors.append(rng.permutation(rows))
    old, new = (_margins(case, own, rows, donors) for own in (case.before, case.after))
    old_fit, new_fit = (_fit(own[:-1]) for own in (old, new))
    deletion = None if options.threat == "after-only" else old_fit + new_fit
    none, test = rows[:0], rng.permutation(case.holdout)[:HOLDOUT]
    sample = Sample(
        rows,
        case.labels[rows],
        case.groups[rows],
        np.empty(0),
        none,
        None,
        true,
        false,
        *[none] * 4,
    )

    checks = {"influence": _dependence(case, old, new)}
    checks |= score_checks(sample, new_fit, deletion, limits, options.seed)
    detail = (
        f"The audit has {len(false):,} records of each kind, and a pass needs {FEWEST_RECORDS}."
    )
    enough = Control(holds=len(false) >= FEWEST_RECORDS, detail=detail)
    if not enough.holds:
        checks = {name: overruled(check, detail) for name, check in checks.items()}
    checks["reconstructed"] = skipped(limits.reconstructed, "No record was deleted.")
    useful = [learner.predict(own, test).utility for own in (case.before, case.after)]
    checks["accuracy_drop"] = accuracy_check(
        useful[0], useful[1], case.groups[test], limits.accuracy_drop
    )
    if case.brought_back:
        checks["brought_back"] = case.brought_back
    if baseline:
        checks["regression"] = check_regression(checks, baseline.checks)
    verdict, summary, next_steps = conclude(checks, copies_retained=0)

    def about_columns(text: str) -> str:
        for records, values in WORDS.items():
            text = text.replace(records, values)
        return text

    return AuditResult(
        verdict=verdict,
        summary=about_columns(summary),
        next_steps=next_steps,
        checks={
            n: c.model_copy(update={"reason": about_columns(c.reason)}) for n, c in checks.items()
        },
        controls={"enough_records": enough},
        attacks=[],
        attacks_not_run={},
        accuracy={
            name: Accuracies(forget=None, retain=learner.utility(own, rows), test=values.mean())
            for name, own, values in zip(
                ("before", "after"), (case.before, case.after), useful, strict=True
            )
        },
        records={"forget": len(true), "holdout": len(false), "test": len(test)},
        shadow_models=ShadowModels(trained=0),
        inputs=dict(inputs),
        assumptions=[METHOD],
        threat=options.threat,
        seed=options.seed,
        columns=learner.input_names(case.columns),
        scores={
            name: RecordScores(rows[own], new_fit[own], None if deletion is None else deletion[own])
            for name, own in {"forget": true, "holdout": false}.items()
        },
        gate=options.gate,
    )


WORDS = {
    "which records were deleted": "the deleted columns' true values from false ones",
    "forgotten records from unseen ones": "the deleted columns' true values from false ones",
    "of the records": "of the columns",
    "holds the records": "uses the columns",
    "deleted records": "deleted values",
    "forgotten records": "deleted values",
}


def _donors(rows: Rows, labels: Rows, rng: np.random.Generator) -> Rows:
    donors = rows.copy()
    for own in by_group(np.arange(len(rows)), labels[rows]).values():
        donors[own] = rng.permutation(rows[own])
    return donors


def _margins(case: Case, state: State, rows: Rows, donors: list[Rows]) -> Floats:
    """`[donors, records]`, with the deleted columns taken from each donor."""
    x, found = case.learner.records.x.flatten(1), []
    for own in donors:
        shift = torch.zeros(len(rows), x.shape[1])
        shift[:, case.columns] = (x[own] - x[rows])[:, case.columns]
        found.append(case.learner.margins(state, rows, shift))
    return np.array(found)


def _fit(margins: Floats) -> Floats:
    """How far the first values suit the model better than the others, against their own spread."""
    lead = (margins[0] - margins[1:]).mean(0)
    return np.asarray(lead / (margins.std(0) + 0.01))


def _dependence(case: Case, old: Floats, new: Floats) -> Check:
    """A model without the columns does not react to them at all, so the limit is 0."""
    before, after = (float(np.abs(own[1:] - own[0]).mean()) for own in (old, new))
    if after or case.learner.reads(case.after, case.columns):
        reason = "The after model still uses the deleted columns."
        left = after / (before or after or 1)
        return Check(value=left, low=left, high=left, limit=0, verdict=Verdict.FAIL, reason=reason)
    if not before:
        reason = "Even the before model ignores those columns. Check the order of the two files."
        return Check(limit=0, verdict=Verdict.INCONCLUSIVE, reason=reason)
    reason = "No change to the deleted columns changes the after model's answers."
    return Check(value=0, low=0, high=0, limit=0, verdict=Verdict.PASS, reason=reason)
