"""The one audit: score tables, to estimates, to a decision, to a result."""

from collections.abc import Iterable
from dataclasses import replace

from fuaudit import progress
from fuaudit.audit import policy
from fuaudit.audit.advice import advise, assumptions_of
from fuaudit.audit.attacks import Scores, evidence_of, run_attacks
from fuaudit.audit.context import Context
from fuaudit.audit.diagnostics import diagnose
from fuaudit.audit.estimates import Estimates
from fuaudit.audit.findings import findings_of, rate_attacks, record_scores
from fuaudit.audit.intervals import Estimate, auc_gain
from fuaudit.audit.readings import read_checks, read_earlier, read_influence
from fuaudit.audit.result import AuditResult, Check, Control, Figure, Verdict
from fuaudit.audit.table import FEWEST_TO_COVER, ScoreTable
from fuaudit.audit.wording import control_detail, reason_for
from fuaudit.settings import Limits


def audit(
    tables: Iterable[ScoreTable], limits: Limits, baseline: AuditResult | None = None
) -> AuditResult:
    """Judges a pair, whatever its source.

    Each table has more shadows than the last, and is asked for only if the stopping rule goes on.
    """
    return result_of(
        policy.decide(map(estimate, tables), limits, baseline.checks if baseline else None)
    )


def audit_half(table: ScoreTable, half: int, limits: Limits) -> AuditResult:
    """To choose among models on half 0 of the records, and confirm the choice on half 1.

    A confirmation must not pass what all the records together would fail.
    """
    decision = policy.judge(estimate(replace(table, sample=table.sample.half(half))), limits)
    if half and decision.verdict == Verdict.PASS:
        whole = policy.judge(estimate(table), limits).rulings.items()
        failed = {name: ruling for name, ruling in whole if ruling.rule.verdict == Verdict.FAIL}
        decision = replace(decision, rulings=decision.rulings | failed)
    return result_of(decision)


def needs_relearning(table: ScoreTable, limits: Limits) -> bool:
    """Whether the relearning test, which takes training, could change a ruling on this table."""
    if not table.context.knows_forget:
        return False
    estimates = Estimates({}, table.context)
    return any(
        policy.Question("influence", reading, limits.influence, estimates, []).is_open
        for reading in read_influence(table, evidence_of(table))
    )


def check_earlier(context: Context) -> Check | None:
    """The `brought_back` check, which needs no scores."""
    rulings = policy.judge(Estimates(read_earlier(context), context), Limits()).rulings
    return next(map(_check, rulings.values()), None)


def estimate(table: ScoreTable) -> Estimates:
    attacked = run_attacks(table, table.lineup.attacks)
    readings, attacks = read_checks(table, attacked), rate_attacks(table, attacked.scores)
    growth = None
    if table.analysis != "final" and table.shadows.reference_count >= FEWEST_TO_COVER:
        growth = _growth(table, attacked.scores)
    return Estimates(
        readings,
        table.context,
        diagnose(table, attacked.evidence, readings["influence"][0]),
        attacks,
        table.target.distance,
        table.analysis,
        growth,
        findings_of(table, attacked, attacks),
        record_scores(table, attacked.scores),
    )


def _growth(table: ScoreTable, scores: Scores) -> list[Estimate]:
    names = [name for name in (table.lineup.residual, table.lineup.deletion) if name]
    fewer = replace(table, shadows=table.shadows.first(table.shadows.reference_count // 2))
    with progress.unheard():
        earlier = run_attacks(fewer, names).scores
    return [
        auc_gain(*(table.sample.split(side[name]) for side in (scores, earlier))) for name in names
    ]


def result_of(decision: policy.Decision) -> AuditResult:
    estimates, context = decision.estimates, decision.estimates.context
    checks = {name: _check(ruling) for name, ruling in decision.rulings.items()}
    summary, next_steps = advise(checks, context)
    return AuditResult(
        verdict=decision.verdict,
        policy=policy.VERSION,
        summary=summary,
        next_steps=next_steps,
        checks=checks,
        controls={
            name: Control(holds=holds, detail=control_detail(name, holds, estimates))
            for name, holds in decision.controls.items()
        },
        measure=context.measure,
        columns=context.columns,
        inputs=context.inputs,
        defenses=context.defenses,
        assumptions=assumptions_of(context),
        threat=context.threat,
        seed=context.seed,
        scores=estimates.scores,
        **estimates.findings,
    )


def _check(ruling: policy.Ruling) -> Check:
    return Check(
        **dict(Figure.of(ruling.estimate)),
        limit=ruling.question.limit,
        verdict=ruling.rule.verdict,
        reason=reason_for(ruling),
        code=ruling.rule.code,
    )
