"""Tests of the audit itself. An attack that could not have worked proves nothing by failing."""

import numpy as np

from fuaudit.audit.case import Case
from fuaudit.audit.matching import mismatch
from fuaudit.audit.observations import Observations
from fuaudit.audit.result import Control

FEWEST_RECORDS = 30
LARGEST_MISMATCH = 0.05
ACCURACY_TOLERANCE = 0.05


def enough_records(seen: Observations) -> Control:
    holds = min(len(seen.forget), len(seen.holdout)) >= FEWEST_RECORDS
    detail = (
        f"The audit has {len(seen.forget):,} forgotten and {len(seen.holdout):,} holdout records."
    )
    remedy = f" A pass needs {FEWEST_RECORDS} of each: audit several deletions together."
    return Control(holds=holds, detail=detail if holds else detail + remedy)


def before_shows_trace(holds: bool) -> Control:
    return Control(
        holds=holds,
        detail="The audit finds the forgotten records in the before model."
        if holds
        else "The audit finds no trace of the forgotten records even in the before model, so it "
        "cannot show that one was removed. Check the order of the two files, or audit a larger "
        "deletion.",
    )


def holdout_matches(case: Case, seen: Observations) -> Control:
    share = mismatch(seen.rows[seen.holdout], case.forget, case.strata)
    holds = share <= LARGEST_MISMATCH
    detail = f"The holdout's mix of classes differs from the forget set's by {share:.0%}."
    remedy = " That can fake or hide a leak: give unseen records drawn like the forgotten ones."
    return Control(holds=holds, detail=detail if holds else detail + remedy)


def shadows_resemble_before(seen: Observations) -> Control:
    target, shadows = seen.evidence.target.before.correct, seen.evidence.shadows
    own = np.array([target[seen.forget].mean(), target[seen.holdout].mean()])
    theirs = np.array(
        [[s.before.correct[rows].mean() for rows in (s.deleted, seen.holdout)] for s in shadows]
    )
    sizes = np.array([len(seen.forget), len(seen.holdout)])
    mean = theirs.mean(0)
    noise = np.sqrt(2 * np.maximum(mean * (1 - mean), own * (1 - own)) / sizes + theirs.var(0))
    holds = bool(np.all(np.abs(own - mean) <= ACCURACY_TOLERANCE + 2 * noise))
    detail = (
        f"Shadows are {mean[0]:.0%} accurate on seen records and {mean[1]:.0%} on unseen ones; "
        f"the before model is {own[0]:.0%} and {own[1]:.0%}."
    )
    remedy = " They are too unlike it to attack it: give the true training recipe."
    return Control(holds=holds, detail=detail if holds else detail + remedy)
