"""One audit, from a case to its result."""

from collections.abc import Mapping, Sequence

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.attacks import choose_attacks
from fuaudit.attacks.calibrated import CALIBRATED_AFTER, CALIBRATED_PAIR
from fuaudit.attacks.evidence import Attack, Outputs
from fuaudit.audit.advice import conclude
from fuaudit.audit.case import Case
from fuaudit.audit.checks import defined
from fuaudit.audit.gate import FALSE_POSITIVE_RATE, run_checks
from fuaudit.audit.intervals import auc, tpr
from fuaudit.audit.observations import Observations, observe
from fuaudit.audit.result import (
    Accuracies,
    AttackResult,
    AuditResult,
    Input,
    RecordScores,
    ShadowModels,
)
from fuaudit.seeds import generator
from fuaudit.settings import AuditOptions, Limits

DEFAULT_SHADOWS = 16
DEFAULT_SHADOWS_FOR_CLASSES = 32


def audit(
    case: Case, options: AuditOptions, limits: Limits, inputs: Mapping[str, Input]
) -> AuditResult:
    attacks = choose_attacks(options.attacks)
    if options.threat == "after-only":
        attacks = [attack for attack in attacks if attack.question == "residual"]
    default = DEFAULT_SHADOWS_FOR_CLASSES if len(case.deleted_classes) else DEFAULT_SHADOWS
    seen = observe(case, options.shadows or default, options.seed)
    scores = _run_attacks(attacks, seen)
    results = [_rate(attack, scores, seen) for attack in attacks]
    residual, deletion = scores[CALIBRATED_AFTER.name], scores.get(CALIBRATED_PAIR.name)
    checks, controls = run_checks(case, seen, residual, deletion, results, limits)
    verdict, summary, next_steps = conclude(checks)

    def record_scores(part: Rows) -> RecordScores:
        rows = case.row_in_file[seen.rows[part]]
        return RecordScores(rows, residual[part], None if deletion is None else deletion[part])

    assumptions = [*case.assumptions, "The intervals cover the choice of records, not of seeds."]
    if options.threat == "white-box":
        assumptions.append("The attacks read the models' outputs. The weights may reveal more.")
    target = seen.evidence.target
    return AuditResult(
        verdict=verdict,
        summary=summary,
        next_steps=next_steps,
        checks=checks,
        controls=controls,
        attacks=results,
        accuracy={
            "before": _accuracies(target.before, seen),
            "after": _accuracies(target.after, seen),
        },
        records={"forget": len(seen.forget), "holdout": len(seen.holdout), "test": len(seen.test)},
        shadow_models=ShadowModels(trained=seen.models_trained),
        inputs=dict(inputs),
        assumptions=assumptions,
        threat=options.threat,
        seed=options.seed,
        scores={"forget": record_scores(seen.forget), "holdout": record_scores(seen.holdout)},
        gate=options.gate,
    )


def _run_attacks(attacks: Sequence[Attack], seen: Observations) -> dict[str, Floats]:
    """Each attack's scores by position in the audit."""
    scores = {}
    with progress.stage("Running attacks", len(attacks)):
        for attack in attacks:
            scores[attack.name] = np.full(len(seen.rows), np.nan)
            scores[attack.name][seen.evidence.suspects] = attack.score(seen.evidence)
            progress.advance()
    return scores


def _rate(attack: Attack, scores: Mapping[str, Floats], seen: Observations) -> AttackResult:
    own = seen.split(scores[attack.name])
    area = auc(*own)
    found = tpr(*own, FALSE_POSITIVE_RATE, generator(seen.evidence.seed, "checks"))
    count = rate = None
    if attack.baseline:
        count, rate = degradation(*seen.split(scores[attack.name] - scores[attack.baseline.name]))
    return AttackResult(
        name=attack.name,
        question=attack.question,
        access=attack.access,
        auc=defined(area.value),
        auc_low=defined(area.low),
        auc_high=defined(area.high),
        tpr_at_1pct_fpr=defined(found.value),
        deg_count=count,
        deg_rate=rate,
    )


def degradation(forget_gain: Floats, holdout_gain: Floats) -> tuple[float, float]:
    """Chen et al.'s DegCount and DegRate, with the two sets weighing the same.

    A gain is the pair attack's probability of "deleted" minus the baseline's.
    """
    towards_truth = (forget_gain, -holdout_gain)
    count = np.mean([np.mean(gain > 0) for gain in towards_truth])
    return float(count), float(np.mean([gain.mean() for gain in towards_truth]))


def _accuracies(outputs: Outputs, seen: Observations) -> Accuracies:
    def on(rows: Rows) -> float | None:
        return float(outputs.correct[rows].mean()) if len(rows) else None

    forget = float(outputs.correct[seen.forget].mean())
    return Accuracies(forget=forget, retain=on(seen.retained), test=on(seen.test))
