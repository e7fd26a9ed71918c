"""The `influence` check: the estimate, and the disguises that a good average can hide."""

from dataclasses import replace

import numpy as np

from fuaudit.attacks.evidence import Evidence
from fuaudit.audit.checks import judge, overruled
from fuaudit.audit.class_influence import measure_class_influence
from fuaudit.audit.controls import before_shows_trace
from fuaudit.audit.influence import Layout, measure_influence, sharpest_blend
from fuaudit.audit.observations import Observer, Shadows
from fuaudit.audit.result import Check, Verdict
from fuaudit.audit.sample import Sample
from fuaudit.seeds import generator

# P-values at which a sign of disguise withholds a pass, alone or with the other, and fails.
DOUBTFUL, DOUBTFUL_TOGETHER, CERTAIN = 0.01, 0.1, 0.001
SMALL_EDIT = 0.3
MOST_CHECKED = 32
UNEVEN = (
    "Some forgotten records still stand out from unseen ones, for better or worse, though the "
    "average hides it."
)
BY_MARGINS = (
    "By their margins alone, the records' influence is {:.2f}. An audit of more forgotten records "
    "would settle it."
)
COMES_BACK = (
    "The forgotten records are only covered up: their effect comes back when the after model "
    "trains on without them."
)


def check_influence(
    observer: Observer, shadows: Shadows, evidence: Evidence, limit: float
) -> tuple[Check, bool]:
    """The check, and whether the before model shows a trace of the records at all."""
    case, sample = observer.case, observer.sample
    if not len(case.deleted_classes):
        return _of_records(observer, sample, evidence, limit)
    if not shadows.without_class:
        reason = "A deleted class needs references without it: train more shadows."
        return Check(limit=limit, verdict=Verdict.INCONCLUSIVE, reason=reason), True
    before, after = map(observer.view_class, (case.before, case.after))
    checks = []
    estimates = [
        found
        for old, new, *references in zip(before, after, *shadows.without_class, strict=True)
        for found in measure_class_influence(old, new, references).items()
    ]
    for sign, estimate in estimates:
        undefined = "The before model does not stand apart from references without the class."
        check = judge("influence", estimate, limit, len(sample.forget), undefined)
        reason = check.reason
        if check.verdict == Verdict.INCONCLUSIVE and check.value is not None:
            reason = "The interval crosses the limit. More shadows would settle it."
        checks.append(check.model_copy(update={"reason": f"{reason} (Judged by {sign}.)"}))
    shows_trace = checks[0].value is not None
    others = sample.without(case.deleted_classes)
    if len(others.forget) and len(others.holdout):
        # Records of other classes need their own test, which the deleted class would drown.
        check, others_show_trace = _of_records(observer, others, evidence, limit)
        if not others_show_trace:
            reason = (
                "The forgotten records of other classes are too few to judge. Audit them apart."
            )
            check = overruled(check, reason, Verdict.INCONCLUSIVE)
        checks.append(check)
    return max(checks, key=lambda c: (c.verdict.severity, abs(c.value or 0))), shows_trace


def _of_records(
    observer: Observer, sample: Sample, evidence: Evidence, limit: float
) -> tuple[Check, bool]:
    rows, target = np.concatenate([sample.forget, sample.holdout]), evidence.target
    strata = observer.case.strata[sample.rows]
    # A client's own shadows have too few decoys to learn from, but it knows its own records.
    own_pair = replace(target, deleted=sample.forget, unseen=sample.holdout)
    teachers = replace(evidence, shadows=[own_pair]) if observer.case.is_local else evidence
    layout = Layout(len(sample.forget), strata[rows], sample.groups[rows], sample.inputs[rows])
    before, after = target.before.views[:, rows], target.after.views[:, rows]
    some = np.array([own[:, rows] for own in evidence.references.views[:MOST_CHECKED]], float)
    usual = evidence.references.usual().views[:, rows]
    influence, plain = (
        measure_influence(before, after, some, layout, blend, usual)
        for blend in (sharpest_blend(teachers, strata), np.ones(1))
    )
    influence = influence or plain
    if influence is None:
        reason = before_shows_trace(observer.case, False).detail
        return Check(limit=limit, verdict=Verdict.INCONCLUSIVE, reason=reason), False
    undefined = "The after model is too unlike a trained one to compare. Check that file."
    check = judge("influence", influence.estimate, limit, len(sample.forget), undefined)
    if check.verdict == Verdict.FAIL or check.value is None:
        return check, True
    # An edit that only wipes the records' particulars would fool the twins.
    if plain:
        alone = judge("influence", plain.estimate, limit, len(sample.forget), undefined)
        if alone.verdict == Verdict.FAIL:
            return alone, True
        if plain.estimate.value > limit or plain.estimate.high < -limit / 2:
            check = overruled(check, BY_MARGINS.format(plain.estimate.value))

    # A small edit of the before model is how a 0 is staged, and stand-ins blunt both tests.
    wary = len(observer.case.stand_ins) > 0 and target.distance < SMALL_EDIT
    spread = influence.spread_p_value(generator(evidence.seed, "spread"), wary)
    rebound = 1.0
    if evidence.shadows and "gradients" in observer.case.learner.offers:
        rebound = influence.rebound_p_value(observer.healed.views[:, rows], wary)
    doubtful = DOUBTFUL_TOGETHER if wary else DOUBTFUL
    if min(spread, rebound) > doubtful and max(spread, rebound) > DOUBTFUL_TOGETHER:
        return check, True
    reason = COMES_BACK if rebound < spread else UNEVEN
    # Inexact references can raise these signs by themselves.
    if observer.case.exact_references and min(spread, rebound) <= CERTAIN:
        return check.model_copy(update={"verdict": Verdict.FAIL, "reason": reason}), True
    remedy = "An audit of more forgotten records"
    if wary and observer.case.lacks_retained:
        remedy = "`attack --retain`"
    doubt = f"There is a sign that {reason[0].lower()}{reason[1:]} {remedy} would settle it."
    return overruled(check, doubt, Verdict.INCONCLUSIVE), True
