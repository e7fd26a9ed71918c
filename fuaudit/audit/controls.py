"""Tests of the audit itself. An attack that could not have worked proves nothing by failing."""

from dataclasses import replace

import numpy as np

from fuaudit.arrays import Floats
from fuaudit.attacks.calibrated import CALIBRATED_BEFORE
from fuaudit.attacks.evidence import Evidence, Outputs
from fuaudit.audit.blind import CONFOUNDED
from fuaudit.audit.case import Case
from fuaudit.audit.intervals import Estimate, auc
from fuaudit.audit.result import Control
from fuaudit.audit.sample import Sample
from fuaudit.data.matching import mismatch

FEWEST_RECORDS = 30
LARGEST_MISMATCH = 0.05
ACCURACY_TOLERANCE = 0.05
LARGEST_GAIN = 0.08
TEMPERATURES = np.geomspace(1 / 8, 8, 25)
LARGEST_NULL_EDGE = 0.05


def run_controls(
    case: Case,
    sample: Sample,
    evidence: Evidence,
    blind: Estimate,
    shows_trace: bool,
    is_cut_short: bool,
) -> dict[str, Control]:
    """In the order in which they explain a doubt."""
    controls = {
        "enough_records": _enough_records(sample),
        "holdout_matches": _holdout_matches(case, sample),
        "sets_look_alike": _sets_look_alike(case, sample, evidence, blind),
        "holdout_is_unseen": _holdout_is_unseen(case, sample, evidence),
        "shadows_resemble_before": _shadows_resemble_before(case, sample, evidence),
        "before_shows_trace": before_shows_trace(case, shows_trace),
    }
    if case.is_local:
        del controls["shadows_resemble_before"]
    if kept := case.learner.parts_kept(case.before, case.after):
        detail = f"{kept:,} of the after model's trees are the before model's, unchanged."
        remedy = "The vote hides what they hold, but their nodes do not: grow them again."
        controls["nothing_carried_over"] = _control(False, detail, remedy)
    if case.kept_under_masks:
        detail = f"The after file keeps {case.kept_under_masks:,} old weights under pruning masks."
        remedy = "Anyone can lift a mask: call torch.nn.utils.prune.remove before saving."
        controls["nothing_carried_over"] = _control(False, detail, remedy)
    if is_cut_short:
        detail = "The time budget ran out before the shadows were done."
        remedy = "Give more time, or run it again: those that finished are cached."
        return {"shadows_finished": _control(False, detail, remedy)} | controls
    return controls


def _control(holds: bool, detail: str, remedy: str) -> Control:
    return Control(holds=holds, detail=detail if holds else f"{detail} {remedy}")


def _retain_advice(case: Case) -> str:
    return " The retained records, as `attack --retain`, would sharpen it." * case.lacks_retained


def _holdout_advice(case: Case) -> str:
    if case.knows_clients or case.is_local:
        return "a run with a lower `train --train-size` has more unseen records like them."
    return "give unseen records drawn like the forgotten ones, as `attack --holdout`."


def _enough_records(sample: Sample) -> Control:
    forget, holdout = (len(np.unique(groups)) for groups in sample.split(sample.groups))
    return _control(
        min(forget, holdout) >= FEWEST_RECORDS,
        f"The audit has {forget:,} forgotten and {holdout:,} holdout records that are independent.",
        f"A pass needs {FEWEST_RECORDS} of each: "
        + (
            "audit several deletions together."
            if forget < FEWEST_RECORDS
            else "give more unseen records."
        ),
    )


def before_shows_trace(case: Case, holds: bool) -> Control:
    if holds:
        return Control(
            holds=True, detail="The audit finds the forgotten records in the before model."
        )
    return _control(
        False,
        "The audit finds no trace of the forgotten records even in the before model, so it cannot "
        "show that one was removed.",
        "Check the order of the two files, or audit a larger deletion." + _retain_advice(case),
    )


def _holdout_matches(case: Case, sample: Sample) -> Control:
    share = mismatch(sample.rows[sample.holdout], case.forget, case.strata)
    return _control(
        share <= LARGEST_MISMATCH,
        f"The holdout's mix of classes differs from the forget set's by {share:.0%}.",
        f"That can fake or hide a leak: {_holdout_advice(case)}",
    )


def _sets_look_alike(case: Case, sample: Sample, evidence: Evidence, blind: Estimate) -> Control:
    """Neither the inputs alone, nor the attack on a shadow that saw neither set, may part them."""
    null = Estimate.undefined()
    if evidence.shadows:
        scores = np.full(len(sample.rows), np.nan)
        scores[evidence.suspects] = CALIBRATED_BEFORE.score(
            replace(evidence, target=evidence.shadows[0])
        )
        null = auc(*sample.split(scores))
    strays = null.low > 0.5 + LARGEST_NULL_EDGE or null.high < 0.5 - LARGEST_NULL_EDGE
    tests = {"their inputs alone": blind, "a model that saw neither": null}
    figures = [
        f"{own.value:.2f} from {name}" for name, own in tests.items() if np.isfinite(own.value)
    ]
    return _control(
        not (strays or blind.low > CONFOUNDED),
        f"The AUC of forgotten against unseen records is {' and '.join(figures) or 'not known'}.",
        f"They differ anyway, which can fake or hide a leak: {_holdout_advice(case)}",
    )


def _holdout_is_unseen(case: Case, sample: Sample, evidence: Evidence) -> Control:
    """An after model that trained on the holdout too treats the forgotten records just like it."""
    target, rows = evidence.target, sample.holdout

    def losses(model: Outputs) -> Floats:
        tempered = np.logaddexp(0, -np.outer(TEMPERATURES, model.margins[rows]))
        return np.asarray(tempered[tempered.mean(1).argmin()])

    honest = min(map(losses, [target.before, *(s.before for s in evidence.shadows)]), key=np.mean)
    gain = honest - losses(target.after)
    holds = gain.mean() < max(LARGEST_GAIN * honest.mean(), 3 * gain.std() / np.sqrt(len(gain)))
    if not holds and len(sample.retained):
        # A model that is simply better still fits its own records more tightly than the holdout.
        old, new = (
            auc(m.margins[sample.retained], m.margins[rows]) for m in (target.before, target.after)
        )
        holds = new.low > 0.5 and new.value - 0.5 > (old.value - 0.5) / 2
    change = -gain.mean() / (honest.mean() + 1e-12)
    return _control(
        bool(holds),
        f"On the holdout, the after model's loss is {change:+.0%} from the best other model's.",
        "It may have trained on those records, which would hide a leak: give records that neither "
        "model saw." + _retain_advice(case),
    )


def _shadows_resemble_before(case: Case, sample: Sample, evidence: Evidence) -> Control:
    if not evidence.shadows:
        detail = "No shadows were trained, and the attacks left are too weak to vouch for a model."
        return _control(False, detail, "Audit with shadows.")
    parts = sample.split(evidence.target.before.utility)
    others = [
        [s.before.utility[rows] for rows in (s.deleted, sample.holdout)] for s in evidence.shadows
    ]
    own, theirs = np.array([*map(np.mean, parts)]), np.array([[*map(np.mean, s)] for s in others])
    variances = [np.var(np.concatenate(side)) for side in zip(*others, strict=True)]
    mean, sizes = theirs.mean(0), np.array([len(sample.forget), len(sample.holdout)])
    noise = np.sqrt(2 * np.maximum(variances, [*map(np.var, parts)]) / sizes + theirs.var(0))
    return _control(
        bool(np.all(np.abs(own - mean) <= ACCURACY_TOLERANCE + 2 * noise)),
        f"Shadows reach {mean[0]:.0%} on seen records and {mean[1]:.0%} on unseen ones; "
        f"the before model {own[0]:.0%} and {own[1]:.0%}.",
        "They are too unlike it to attack it: give the true training recipe, or more shadow data "
        "(in a run, a lower `train --train-size`)."
        + " The model was inferred, perhaps wrongly: name your class with --model."
        * case.is_inferred,
    )
