"""From scores to checks."""

from collections.abc import Mapping, Sequence

import numpy as np

from fuaudit.arrays import Floats
from fuaudit.audit import controls
from fuaudit.audit.case import Case
from fuaudit.audit.checks import CHECKS, judge, overruled, skipped
from fuaudit.audit.influence import measure_influence
from fuaudit.audit.intervals import Estimate, auc, paired_drop, tpr
from fuaudit.audit.observations import Observations
from fuaudit.audit.result import AttackResult, Check, Control, Verdict
from fuaudit.seeds import generator
from fuaudit.settings import Limits

FALSE_POSITIVE_RATE = 0.01
SPREAD_DOUBTFUL, SPREAD_CERTAIN = 0.01, 0.001
NO_SCORES = "The attack gave no usable scores, because a model's outputs are not finite."


def run_checks(
    case: Case,
    seen: Observations,
    residual: Floats,
    deletion: Floats | None,
    attacks: Sequence[AttackResult],
    limits: Limits,
) -> tuple[dict[str, Check], dict[str, Control]]:
    """Scores are by position in the audit. `deletion` is None where the threat rules it out."""
    rng = generator(seen.evidence.seed, "checks")
    limit = limits.model_dump()
    records = min(len(seen.forget), len(seen.holdout))

    def on_scores(name: str, estimate: Estimate) -> Check:
        return judge(name, estimate, limit[name], records, NO_SCORES)

    check_influence = _class_influence if len(case.deleted_classes) else _record_influence
    influence, shows_trace = check_influence(case, seen, limits.influence)
    checks = {
        "influence": influence,
        "residual_auc": on_scores("residual_auc", auc(*seen.split(residual))),
    }
    if deletion is None:
        for name in ("deletion_auc", "deletion_tpr"):
            checks[name] = skipped(limit[name], "The attacker holds only the after model.")
    else:
        found = tpr(*seen.split(deletion), FALSE_POSITIVE_RATE, rng)
        checks["deletion_auc"] = on_scores("deletion_auc", auc(*seen.split(deletion)))
        checks["deletion_tpr"] = on_scores("deletion_tpr", found)

    held = {
        "holdout_matches": controls.holdout_matches(case, seen),
        "enough_records": controls.enough_records(seen),
        "shadows_resemble_before": controls.shadows_resemble_before(seen),
        "before_shows_trace": controls.before_shows_trace(shows_trace),
    }
    checks = {name: _controlled(name, check, held, attacks) for name, check in checks.items()}
    checks["reconstructed"] = skipped(limits.reconstructed, "No reconstruction attack was run.")
    target = seen.evidence.target
    checks["accuracy_drop"] = judge(
        "accuracy_drop",
        paired_drop(target.before.correct[seen.test], target.after.correct[seen.test]),
        limits.accuracy_drop,
        len(seen.test),
        "There are no unseen records of the classes that the model keeps. Give some.",
    )
    return checks, held


def _controlled(
    name: str, check: Check, held: Mapping[str, Control], attacks: Sequence[AttackResult]
) -> Check:
    for kind, control in held.items():
        if not control.holds:
            # A leak that a handicapped attack finds is real, unless the two sets differ anyway.
            confounded = kind == "holdout_matches" and name != "influence"
            also = [Verdict.FAIL] if confounded else []
            return overruled(check, control.detail, Verdict.INCONCLUSIVE, *also)
    floor, ceiling = CHECKS[name].allowed(check.limit)
    for attack in attacks:
        value = attack.tpr_at_1pct_fpr if name == "deletion_tpr" else attack.auc
        asks_the_same = name.startswith(attack.question.replace("baseline", "deletion"))
        if asks_the_same and (value is None or not floor <= value <= ceiling):
            outcome = "gave no scores" if value is None else f"reached {value:.2f}, past the limit"
            check = overruled(check, f"The attack {attack.name} {outcome}. Train more --shadows.")
    return check


def _record_influence(case: Case, seen: Observations, limit: float) -> tuple[Check, bool]:
    evidence, rows = seen.evidence, np.concatenate([seen.forget, seen.holdout])
    influence = measure_influence(
        evidence.target.before.margins[rows],
        evidence.target.after.margins[rows],
        evidence.references[:, rows],
        case.strata[seen.rows[rows]],
        len(seen.forget),
        generator(evidence.seed, "spread"),
    )
    undefined = controls.before_shows_trace(False).detail
    if influence.before_shows_trace:
        undefined = "The after model is too unlike a trained one to compare. Check that file."
    check = judge("influence", influence.estimate, limit, len(seen.forget), undefined)
    if influence.spread_p_value <= SPREAD_DOUBTFUL and check.verdict != Verdict.FAIL:
        reason = (
            "Some forgotten records are still held and others are overshot: the average hides "
            "it, but one by one they differ from unseen records."
        )
        # Inexact references can raise this flag by themselves.
        certain = case.exact_references and influence.spread_p_value <= SPREAD_CERTAIN
        verdict = Verdict.FAIL if certain else Verdict.INCONCLUSIVE
        check = check.model_copy(update={"verdict": verdict, "reason": reason})
    return check, influence.before_shows_trace


def _class_influence(case: Case, seen: Observations, limit: float) -> tuple[Check, bool]:
    if not seen.class_influence:
        reason = "A deleted class needs references without it: train 9 or more --shadows."
        return Check(limit=limit, verdict=Verdict.INCONCLUSIVE, reason=reason), True
    checks = []
    for sign, estimate in seen.class_influence.items():
        undefined = "The before model does not stand apart from references without the class."
        check = judge("influence", estimate, limit, len(seen.forget), undefined)
        if check.verdict == Verdict.INCONCLUSIVE and check.value is not None:
            check = overruled(
                check, "The interval crosses the limit. Train more --shadows.", check.verdict
            )
        checks.append(check.model_copy(update={"reason": f"{check.reason} (Judged by {sign}.)"}))
    shows_trace = checks[0].value is not None
    if not np.isin(case.labels[case.forget], case.deleted_classes).all():
        # Records of other classes need their own test, which the deleted class would drown.
        checks.append(_record_influence(case, seen.without(case.deleted_classes), limit)[0])
    return max(checks, key=lambda c: (c.verdict.severity, abs(c.value or 0))), shows_trace
