"""One audit, from a case to its result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.attacks import choose_attacks
from fuaudit.attacks.evidence import Evidence, Need, Outputs
from fuaudit.audit import controls, findings
from fuaudit.audit.advice import conclude
from fuaudit.audit.blind import balanced
from fuaudit.audit.case import Case
from fuaudit.audit.checks import skipped
from fuaudit.audit.estimate import estimated_checks
from fuaudit.audit.gate import accuracy_check, controlled, score_checks
from fuaudit.audit.influence_check import check_influence
from fuaudit.audit.intervals import Estimate
from fuaudit.audit.observations import Observer, Shadows
from fuaudit.audit.result import Accuracies, AuditResult, Input, RecordScores, ShadowModels
from fuaudit.audit.sample import draw_sample
from fuaudit.models.state import State
from fuaudit.settings import AuditOptions, Limits

DEFAULT_SHADOWS = 16
FEWEST_FOR_ONLINE = 8
FEWEST_RETAINED = 30


@dataclass(frozen=True)
class Prepared:
    """The costly part of an audit, which any after model of the same deletion can share."""

    observer: Observer
    shadows: Shadows
    options: AuditOptions
    blind: Estimate


def audit(
    case: Case, options: AuditOptions, limits: Limits, inputs: Mapping[str, Input]
) -> AuditResult:
    return judge_pair(prepare(case, options), case.after, limits, inputs)


def prepare(case: Case, options: AuditOptions) -> Prepared:
    blind, notes = Estimate.undefined(), []
    if case.forget_is_known:
        case, blind, is_corrected = balanced(case, options.seed)
        notes += [
            "The forgotten records look unlike the unseen ones, so only similar unseen records "
            "are compared with them."
        ] * is_corrected
    sample = draw_sample(case, options.seed)
    have: dict[Need, bool] = {
        "shadows": options.shadows != 0,
        "online": options.shadows is None or options.shadows >= FEWEST_FOR_ONLINE,
        "retained": len(sample.kept) >= FEWEST_RETAINED and case.forget_is_known,
        "history": case.history is not None,
        "server": not len(case.stand_ins) and case.forget_is_known,
    }
    have["online-unlearned"] = have["online"]
    lineup = choose_attacks(options.attacks, options.threat, [need for need in have if have[need]])
    needs = {need for attack in lineup.attacks for need in attack.needs}
    if needs & {"online", "server"}:
        notes.append(
            "Some attacks trained models on the forgotten records. They were never stored."
        )
    # Unknown methods, a deleted class and online attacks each need shadows of their own.
    shares = 2 + (len(case.unlearners) > 1) + 2 * bool(len(case.deleted_classes))
    default = DEFAULT_SHADOWS // 2 * shares * (1 + ("online" in needs))
    case = replace(case, assumptions=[*case.assumptions, *notes])
    observer = Observer(case, sample, lineup, options.seed)
    observer.audited()
    shadows = observer.train_shadows(default if options.shadows is None else options.shadows)
    return Prepared(observer, shadows, options, blind)


def judge_pair(
    prepared: Prepared, after: State, limits: Limits, inputs: Mapping[str, Input]
) -> AuditResult:
    observer = replace(prepared.observer, case=replace(prepared.observer.case, after=after))
    case, sample, lineup, options = (
        observer.case,
        observer.sample,
        observer.lineup,
        prepared.options,
    )
    evidence, scores = _run_attacks(observer, prepared.shadows)
    residual = scores[lineup.residual.name]
    deletion = scores[lineup.deletion.name] if lineup.deletion else None

    extras: dict[str, Any] = {"attacks": [], "controls": {}}
    if case.forget_is_known:
        attacks = [findings.rate(attack, scores, sample, evidence) for attack in lineup.attacks]
        influence, shows_trace = check_influence(
            observer, prepared.shadows, evidence, limits.influence
        )
        held = controls.run_controls(case, sample, evidence, prepared.blind, shows_trace)
        checks = {"influence": influence} | score_checks(
            sample, residual, deletion, limits, options.seed
        )
        for name, check in checks.items():
            decisive = findings.is_decisive(sample, deletion if "deletion" in name else residual)
            checks[name] = controlled(name, check, held, attacks, decisive)
        extras = {"attacks": attacks, "controls": held} | _findings(
            observer, evidence, scores, options
        )
    else:
        checks = estimated_checks(evidence, lineup, limits)
    checks["reconstructed"] = skipped(limits.reconstructed, "No reconstruction attack was run.")
    checks["accuracy_drop"] = accuracy_check(sample, evidence, limits.accuracy_drop)
    verdict, summary, next_steps = conclude(checks)
    if copies := case.copies_retained:
        next_steps.append(
            f"{copies:,} forgotten records have exact copies among the retained ones, which no "
            "unlearning removes. If they are the same people's, delete them too."
        )

    def record_scores(part: Rows) -> RecordScores:
        rows = case.row_in_file[sample.rows[part]]
        return RecordScores(rows, residual[part], None if deletion is None else deletion[part])

    def accuracies(outputs: Outputs) -> Accuracies:
        parts = {
            "forget": sample.forget[: None if case.forget_is_known else 0],
            "retain": sample.retained,
            "test": sample.test,
        }
        return Accuracies(
            **{k: float(outputs.correct[p].mean()) if len(p) else None for k, p in parts.items()}
        )

    scored = {case.suspects_are: sample.forget, "holdout": sample.holdout}
    return AuditResult(
        verdict=verdict,
        summary=summary,
        next_steps=next_steps,
        checks=checks,
        attacks_not_run=lineup.not_run,
        accuracy={
            "before": accuracies(evidence.target.before),
            "after": accuracies(evidence.target.after),
        },
        records={
            "forget": len(sample.forget) * case.forget_is_known,
            "holdout": len(sample.holdout),
            "test": len(sample.test),
            "copies_retained": copies,
        },
        shadow_models=ShadowModels(trained=prepared.shadows.trained),
        inputs=dict(inputs),
        assumptions=[*case.assumptions, "The intervals cover the choice of records, not of seeds."],
        threat=options.threat,
        seed=options.seed,
        scores={
            name: record_scores(part) for name, part in scored.items() if name != "placeholder"
        },
        gate=options.gate,
        **extras,
    )


def _run_attacks(observer: Observer, shadows: Shadows) -> tuple[Evidence, dict[str, Floats]]:
    """Each attack's scores by position in the sample."""
    scores, attacks = {}, observer.lineup.attacks
    with progress.stage("Running attacks", 1 + len(attacks)) as advance:
        evidence = observer.evidence(shadows)
        for attack in attacks:
            advance(1)
            scores[attack.name] = np.full(len(evidence.labels), np.nan)
            with progress.muted():
                scores[attack.name][evidence.suspects] = attack.score(evidence)
    return evidence, scores


def _findings(
    observer: Observer, evidence: Evidence, scores: Mapping[str, Floats], options: AuditOptions
) -> dict[str, Any]:
    case, sample, lineup, target = observer.case, observer.sample, observer.lineup, evidence.target
    deletion = scores[lineup.deletion.name] if lineup.deletion else None
    found: dict[str, Any] = {}
    if deletion is not None and "calibrated-before" in scores:
        alone = scores["calibrated-before"]
        found["pair_gain"] = findings.gain_in_auc(deletion, alone, sample.forget, sample.holdout)
    if len(sample.retained) and not len(case.deleted_classes):
        margins = target.after.margins, target.before.margins
        found["retained_exposure"] = findings.gain_in_auc(*margins, sample.retained, sample.holdout)
    if deletion is not None:
        found["deleted_class"] = findings.deleted_class(case, sample, evidence)
    if against_retained := [a.name for a in lineup.attacks if a.question == "retained"]:
        found["departed_client"] = findings.departed_client(
            case, sample, scores[against_retained[0]]
        )
    if options.exposed or len(sample.forget) <= controls.FEWEST_RECORDS:
        rows = case.row_in_file[sample.rows]
        every = findings.exposures(rows, sample, scores[lineup.residual.name], deletion)
        unnamed = [own.model_copy(update={"row": None}) for own in every[: controls.FEWEST_RECORDS]]
        found["exposed"] = every[: options.exposed] if options.exposed else unnamed
    return found
