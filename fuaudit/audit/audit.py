"""One audit, from a case to its result."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from fuaudit.arrays import Rows
from fuaudit.attacks import ATTACKS
from fuaudit.attacks.evidence import Outputs
from fuaudit.audit import findings, stopping
from fuaudit.audit.advice import conclude
from fuaudit.audit.attacking import run_attacks
from fuaudit.audit.baseline import check_regression
from fuaudit.audit.case import Case
from fuaudit.audit.columns import audit_columns
from fuaudit.audit.controls import run_controls
from fuaudit.audit.curves import curves_of
from fuaudit.audit.estimate import estimated_checks
from fuaudit.audit.gate import accuracy_check, controlled, score_checks
from fuaudit.audit.influence_check import check_influence
from fuaudit.audit.lots import FEWEST_CLASS_REFERENCES
from fuaudit.audit.preparation import Prepared, lineup_for, observe, shadows_wanted
from fuaudit.audit.rebuilding import check_rebuilding
from fuaudit.audit.result import Accuracies, AuditResult, Input, RecordScores, ShadowModels
from fuaudit.audit.waves import Waves
from fuaudit.errors import InputError
from fuaudit.models.state import State
from fuaudit.seeds import generator
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.engine.precision import fast_products

MOST_KEPT = 10_000


def audit(
    case: Case,
    options: AuditOptions,
    limits: Limits,
    inputs: Mapping[str, Input],
    baseline: AuditResult | None = None,
) -> AuditResult:
    if len(case.columns):
        return audit_columns(case, options, limits, inputs, baseline)
    with fast_products():
        observer, blind = observe(case, options)
        usual = shadows_wanted(observer, options)
        counts = [usual] if options.shadows is not None else stopping.looks(observer, usual)
        with closing(Waves(observer, options)) as waves:
            for count in counts:
                prepared = Prepared(observer, waves.shadows(count), options, blind)
                made = prepared.shadows.trained + prepared.shadows.cached
                if made < count:
                    prepared = _cut_short(prepared)
                result = judge_pair(prepared, case.after, limits, inputs, baseline)
                if made < count or count == counts[-1]:
                    break
                may_stop = count == usual or stopping.is_settled(result)
                if may_stop and not stopping.still_grows(prepared, result):
                    break
    return result


def _cut_short(prepared: Prepared) -> Prepared:
    """With the attacks that the finished shadows allow."""
    observer, shadows = prepared.observer, prepared.shadows
    options = prepared.options.under({"attacks": []})
    if len(shadows.references[""]) < 2 or not shadows.pairs:
        if not observer.case.forget_is_known:
            raise InputError("--budget: ran out before any shadow was done. Give more time.")
        options = options.under({"shadows": 0})
        shadows = replace(shadows.first(0), without_class=[])
    if len(shadows.without_class) < FEWEST_CLASS_REFERENCES:
        shadows = replace(shadows, without_class=[])
    observer = replace(observer, lineup=lineup_for(observer.case, observer.sample, options))
    return replace(prepared, observer=observer, shadows=shadows, is_cut_short=True)


@fast_products()
def judge_pair(
    prepared: Prepared,
    after: State,
    limits: Limits,
    inputs: Mapping[str, Input],
    baseline: AuditResult | None = None,
) -> AuditResult:
    observer, options = prepared.observer, prepared.options
    if after is not observer.case.after:
        observer = replace(observer, case=replace(observer.case, after=after))
    case, sample, lineup = observer.case, observer.sample, observer.lineup
    evidence, direct, served = run_attacks(observer, prepared.shadows, lineup.attacks)
    # Whoever holds the weights needs no answers, so no defense on them may sway those checks.
    scores = served if options.threat == "black-box" else direct
    residual = scores[lineup.residual.name]
    deletion = scores[lineup.deletion.name] if lineup.deletion else None

    attacks, held, found = [], {}, {}
    if case.forget_is_known:
        attacks = [findings.rate(attack, scores, sample, evidence) for attack in lineup.attacks]
        influence, trace = check_influence(observer, prepared.shadows, evidence, limits.influence)
        held = run_controls(case, sample, evidence, prepared.blind, trace, prepared.is_cut_short)
        checks = {"influence": influence}
        checks |= score_checks(sample, residual, deletion, limits, options.seed)
        for name, check in checks.items():
            decisive = findings.is_decisive(sample, deletion if "deletion" in name else residual)
            checks[name] = controlled(name, check, held, attacks, decisive)
        found = findings.gather(observer, evidence, scores, options.exposed)
        if served is not scores:
            attacks = [findings.rate(own, served, sample, evidence) for own in lineup.attacks]
        found["curves"] = curves_of(sample, residual, deletion)
    else:
        checks = estimated_checks(
            observer.as_served(evidence, prepared.shadows)
            if options.threat == "black-box"
            else evidence,
            lineup,
            limits,
        )
    checks["reconstructed"] = check_rebuilding(
        case, sample, options.threat, limits.reconstructed, options.seed
    )
    old, new = (own.utility[sample.test] for own in observer.audited)
    checks["accuracy_drop"] = accuracy_check(
        old, new, sample.groups[sample.test], limits.accuracy_drop
    )
    if case.brought_back:
        checks["brought_back"] = case.brought_back
    if baseline:
        checks["regression"] = check_regression(checks, baseline.checks)
    verdict, summary, next_steps = conclude(checks, case.copies_retained)

    def record_scores(part: Rows) -> RecordScores:
        rows = case.row_in_file[sample.rows[part]]
        return RecordScores(rows, residual[part], None if deletion is None else deletion[part])

    measure = case.learner.measure
    forget = sample.forget if case.forget_is_known else sample.forget[:0]
    # The sample's retained records have the forget set's mix of classes, and these have their own.
    kept = generator(options.seed, "kept").permutation(case.known_retained)[:MOST_KEPT]

    def accuracies(state: State, outputs: Outputs) -> Accuracies:
        deleted, unseen = (outputs.utility[rows] for rows in (forget, sample.test))
        return Accuracies(
            forget=deleted.mean(dtype=float) if len(deleted) else None,
            retain=case.learner.utility(state, kept) if len(kept) else None,
            test=unseen.mean(dtype=float) if len(unseen) else None,
        )

    scored = {case.suspects_are: sample.forget, "holdout": sample.holdout}
    scored.pop("placeholder", None)
    return AuditResult(
        verdict=verdict,
        summary=summary,
        next_steps=next_steps,
        checks=checks,
        controls=held,
        attacks=attacks,
        attacks_not_run=lineup.not_run,
        attacks_not_asked=[name for name in ATTACKS if name not in {*scores, *lineup.not_run}],
        accuracy={
            "before": accuracies(case.before, evidence.target.before),
            "after": accuracies(case.after, evidence.target.after),
        },
        measure=measure,
        records={
            "forget": len(forget),
            "holdout": len(sample.holdout),
            "test": len(sample.test),
            "copies_retained": case.copies_retained,
        },
        shadow_models=ShadowModels(
            trained=prepared.shadows.trained, cached=prepared.shadows.cached
        ),
        inputs=dict(inputs),
        defenses=[str(own) for own in case.defenses],
        assumptions=[
            *case.assumptions,
            *[f"Accuracy here is the {measure}."] * (measure != "accuracy"),
            *_defense_notes(case, options.threat),
            "The intervals cover the choice of records, not of seeds.",
        ],
        threat=options.threat,
        seed=options.seed,
        scores={name: record_scores(part) for name, part in scored.items()},
        gate=options.gate,
        **found,
    )


def _defense_notes(case: Case, threat: str) -> list[str]:
    if not case.output_defenses:
        return []
    effect = (
        "The attacks know it, and were fitted under it."
        if threat == "black-box"
        else f"So under the {threat} threat it changes no check: see `attack --threat black-box`."
    )
    return [
        f"The defense {case.output_defenses[0]} does nothing against a holder of the weights. "
        f"{effect}"
    ]
