"""The policy: every threshold, and the one decision table from estimates to verdicts.

`docs/verdicts.md` has the same table in words. Raise `VERSION` with any change of a verdict.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from fuaudit.audit.checks import CHECKS, HELD, PAIR
from fuaudit.audit.context import EarlierRequest
from fuaudit.audit.estimates import Estimates, HoldoutFit, Reading, SideTest
from fuaudit.audit.intervals import Estimate, Z
from fuaudit.audit.regression import regression
from fuaudit.audit.result import AttackResult, Check, Verdict
from fuaudit.settings import Limits

VERSION = 1

FEWEST_RECORDS = 30
LARGEST_MISMATCH = 0.05
LARGEST_MODEL_FREE_AUC, LARGEST_NULL_EDGE = 0.6, 0.05
LARGEST_HOLDOUT_GAIN = 0.08
UTILITY_TOLERANCE = 0.05
# P-values: a side test withholds a pass, does so together with the other, or fails.
DOUBTFUL, DOUBTFUL_TOGETHER, CERTAIN = 0.01, 0.1, 0.001
# A side test counts only from these shares of its effect in the before model.
SPREAD_SHARE, RELEARNING_SHARE = 0.25**2, 0.05
SMALL_EDIT = 0.3
EARLY_Z = 3
# In AUC, from the last doubling of the shadows. The next would add about half as much.
GROWTH = 0.02


def controls(estimates: Estimates) -> dict[str, bool]:
    """Whether each control that applies holds, in the order in which they explain a doubt."""
    found, context, held = estimates.diagnostics, estimates.context, {}
    if found.is_cut_short:
        held["shadows_finished"] = False
    if found.independent:
        held["enough_records"] = min(found.independent) >= FEWEST_RECORDS
    if found.mismatch is not None:
        held["holdout_matches"] = found.mismatch <= LARGEST_MISMATCH
    if found.null_aucs:
        model_free, null = found.null_aucs
        strays = null.low > 0.5 + LARGEST_NULL_EDGE or null.high < 0.5 - LARGEST_NULL_EDGE
        held["sets_look_alike"] = not (strays or model_free.low > LARGEST_MODEL_FREE_AUC)
    if found.holdout_fit:
        held["holdout_is_unseen"] = _is_unseen(found.holdout_fit)
    if found.resemblance is not None:
        held["shadows_resemble_before"] = bool(found.resemblance) and all(
            abs(before - shadows) <= UTILITY_TOLERANCE + 2 * error
            for before, shadows, error in found.resemblance
        )
    if found.has_trace is not None:
        held["before_shows_trace"] = found.has_trace
    if context.masked_weights or context.copied_trees:
        held["nothing_carried_over"] = False
    return held


def _is_unseen(fit: HoldoutFit) -> bool:
    if fit.gain < max(LARGEST_HOLDOUT_GAIN * fit.other_loss, 3 * fit.standard_error):
        return True
    # A model that is simply better still fits its own records more tightly than the holdout.
    return fit.after_auc.low > 0.5 and fit.after_auc.value - 0.5 > (fit.before_auc.value - 0.5) / 2


@dataclass(frozen=True)
class Question:
    """One reading of one check, and the terms that the table's conditions use."""

    check: str
    reading: Reading
    limit: float
    estimates: Estimates
    failed_controls: list[str]

    @property
    def allowed(self) -> tuple[float, float]:
        return CHECKS[self.check].allowed(self.limit)

    @property
    def is_defined(self) -> bool:
        return all(map(math.isfinite, self.reading.estimate))

    def is_above(self, estimate: Estimate) -> bool:
        return self.is_defined and estimate.low > self.allowed[1]

    def is_below(self, estimate: Estimate) -> bool:
        return self.is_defined and estimate.high < self.allowed[0]

    def is_within(self, low: float, high: float) -> bool:
        return self.allowed[0] <= low and high <= self.allowed[1]

    @property
    def is_open(self) -> bool:
        """Whether the interval leaves the verdict on some records to the side tests."""
        estimates = self.reading.estimate, self.reading.by_margins
        is_beyond = any(self.is_above(e) or self.is_below(e) for e in estimates)
        return self.reading.records > 0 and self.is_defined and not is_beyond

    @property
    def confounders(self) -> list[str]:
        """Failed controls under which the two sets differ anyway, so a high score is no leak."""
        return [n for n in self.failed_controls if n in ("holdout_matches", "sets_look_alike")]

    @property
    def is_wary(self) -> bool:
        """A small edit is how an influence of 0 is staged, and a proxy blunts both side tests."""
        return self.estimates.context.uses_proxy and self.estimates.distance < SMALL_EDIT

    @property
    def spread_p(self) -> float:
        return self._p_value(self.reading.spread, SPREAD_SHARE)

    @property
    def relearning_p(self) -> float:
        return self._p_value(self.reading.relearning, RELEARNING_SHARE)

    def _p_value(self, test: SideTest, share: float) -> float:
        return test.p_value if self.is_wary or test.effect > share * test.effect_before else 1

    @property
    def is_certain(self) -> bool:
        """Inexact references can raise either sign by themselves."""
        is_exact = self.estimates.context.exact_references
        return is_exact and min(self.spread_p, self.relearning_p) <= CERTAIN

    @property
    def is_doubtful(self) -> bool:
        alone = DOUBTFUL_TOGETHER if self.is_wary else DOUBTFUL
        p_values = self.spread_p, self.relearning_p
        return not (min(p_values) > alone and max(p_values) > DOUBTFUL_TOGETHER)

    def value_of(self, attack: AttackResult) -> float | None:
        return attack.tpr_at_1pct_fpr if self.check.endswith("tpr") else attack.auc

    @property
    def dissenting(self) -> list[AttackResult]:
        """Other attacks on the same question that gave no scores, or went past the limit."""
        return [
            attack
            for attack in self.estimates.attacks
            if self.check.startswith(attack.question.replace("baseline", "deletion"))
            if attack.auc is None
            or ((value := self.value_of(attack)) is not None and not self.is_within(value, value))
        ]

    @property
    def unsettled_requests(self) -> list[EarlierRequest]:
        earlier = self.estimates.context.earlier
        return [
            request
            for request in (earlier.audited if earlier else [])
            if not request.influence or request.influence.verdict != Verdict.PASS
        ]

    @property
    def signs_of_requests(self) -> list[Check]:
        checks = (request.influence for request in self.unsettled_requests)
        return [c for c in checks if c and (c.low or 0) > 0 and (c.value or 0) > c.limit]


class Rule(NamedTuple):
    code: str
    verdict: Verdict
    checks: Collection[str]
    applies: Callable[[Question], object]


PASS, FAIL, INCONCLUSIVE, SKIPPED = (
    Verdict.PASS,
    Verdict.FAIL,
    Verdict.INCONCLUSIVE,
    Verdict.SKIPPED,
)
INFLUENCE, REBUILT, EARLIER = ["influence"], ["reconstructed"], ["brought_back"]
ATTACKED = (*HELD[1:], *PAIR[:2])
CONTROLLED = (*INFLUENCE, *ATTACKED)


def _flagged(code: str, verdict: Verdict, checks: Collection[str]) -> Rule:
    return Rule(code, verdict, checks, lambda q: q.reading.flag == code)


# The first row that applies decides. A leak that a handicapped attack finds is real, so most
# controls stand below the rows that fail by the interval, and only withhold a pass.
RULES = [
    _flagged("outside_threat", SKIPPED, PAIR),
    _flagged("nothing_to_rebuild", SKIPPED, REBUILT),
    _flagged("no_network", SKIPPED, REBUILT),
    _flagged("forget_unknown", INCONCLUSIVE, CONTROLLED),
    _flagged("columns_read", FAIL, INFLUENCE),
    Rule(
        "too_few_records",
        INCONCLUSIVE,
        CONTROLLED,
        lambda q: "enough_records" in q.failed_controls and q.reading.combined_p_value > CERTAIN,
    ),
    Rule("confounded", INCONCLUSIVE, ATTACKED, lambda q: q.confounders),
    Rule("above_limit", FAIL, CHECKS, lambda q: q.is_above(q.reading.estimate)),
    Rule("below_limit", FAIL, CHECKS, lambda q: q.is_below(q.reading.estimate)),
    Rule("margins_above", FAIL, INFLUENCE, lambda q: q.is_above(q.reading.by_margins)),
    Rule("margins_below", FAIL, INFLUENCE, lambda q: q.is_below(q.reading.by_margins)),
    Rule("control_fails", INCONCLUSIVE, CONTROLLED, lambda q: q.failed_controls),
    _flagged("probes_inapplicable", SKIPPED, REBUILT),
    _flagged("columns_never_read", INCONCLUSIVE, INFLUENCE),
    _flagged("no_class_references", INCONCLUSIVE, INFLUENCE),
    _flagged("other_classes_too_few", INCONCLUSIVE, INFLUENCE),
    Rule(
        "too_few_negatives",
        INCONCLUSIVE,
        ("residual_tpr", "deletion_tpr"),
        lambda q: (
            q.reading.flag == "too_few_negatives" and not q.is_within(*q.reading.estimate[1:])
        ),
    ),
    Rule("undefined", INCONCLUSIVE, CHECKS, lambda q: not q.is_defined),
    Rule("relearned", FAIL, INFLUENCE, lambda q: q.is_certain and q.relearning_p < q.spread_p),
    Rule("uneven", FAIL, INFLUENCE, lambda q: q.is_certain),
    Rule("side_test_doubt", INCONCLUSIVE, INFLUENCE, lambda q: q.is_doubtful),
    Rule("crosses_limit", INCONCLUSIVE, CHECKS, lambda q: not q.is_within(*q.reading.estimate[1:])),
    Rule(
        "margins_doubt",
        INCONCLUSIVE,
        INFLUENCE,
        lambda q: q.reading.by_margins.value > q.limit or q.reading.by_margins.high < -q.limit / 2,
    ),
    Rule("attack_dissents", INCONCLUSIVE, ATTACKED, lambda q: q.dissenting),
    Rule(
        "requests_unsettled",
        INCONCLUSIVE,
        EARLIER,
        lambda q: q.reading.flag == "made_elsewhere" and q.unsettled_requests,
    ),
    Rule("request_shows", INCONCLUSIVE, EARLIER, lambda q: q.signs_of_requests),
    Rule(
        "requests_gone",
        SKIPPED,
        EARLIER,
        lambda q: any(request.obstacle == "gone" for request in q.unsettled_requests),
    ),
    Rule("within_limit", PASS, CHECKS, lambda _: True),
]


class Ruling(NamedTuple):
    rule: Rule
    question: Question

    @property
    def estimate(self) -> Estimate:
        """The one that the verdict rests on."""
        reading, verdict = self.question.reading, self.rule.verdict
        if self.rule.code in ("margins_above", "margins_below"):
            return reading.by_margins
        if CHECKS[self.question.check].is_count:
            count = reading.estimate.value if verdict in (PASS, FAIL) else math.nan
            return Estimate(count, math.nan, math.nan)
        return reading.estimate


def rule_on(question: Question) -> Ruling:
    applying = (rule for rule in RULES if question.check in rule.checks and rule.applies(question))
    return Ruling(next(applying), question)


def _gravity(question: Question) -> tuple[int, int, float]:
    ruling, uncontrolled = rule_on(question), rule_on(replace(question, failed_controls=[]))
    size = abs(ruling.estimate.value) if question.is_defined else 0
    return ruling.rule.verdict.severity, uncontrolled.rule.verdict.severity, size


@dataclass(frozen=True)
class Decision:
    estimates: Estimates
    controls: dict[str, bool]
    rulings: dict[str, Ruling]

    @property
    def verdict(self) -> Verdict:
        verdicts = (ruling.rule.verdict for ruling in self.rulings.values())
        return max(verdicts, key=lambda verdict: verdict.severity)


def judge(
    estimates: Estimates, limits: Limits, baseline: Mapping[str, Check] | None = None
) -> Decision:
    """`baseline` has the checks of an earlier audit, which these must not fall behind."""
    held, rulings = controls(estimates), {}
    failed = [name for name, holds in held.items() if not holds]
    # A model without some columns does not react to them at all.
    limit_of = (
        dict(limits) | {"brought_back": 0} | ({"influence": 0} if estimates.context.columns else {})
    )
    for check, readings in estimates.readings.items():
        if (limit := limit_of[check]) is not None:
            questions = (Question(check, reading, limit, estimates, failed) for reading in readings)
            rulings[check] = rule_on(max(questions, key=_gravity))
    if baseline:
        reading = regression({name: ruling.estimate for name, ruling in rulings.items()}, baseline)
        rulings["regression"] = rule_on(Question("regression", reading, 0, estimates, failed))
    return Decision(estimates, held, rulings)


def decide(
    analyses: Iterable[Estimates], limits: Limits, baseline: Mapping[str, Check] | None = None
) -> Decision:
    """Takes interim analyses, each with more shadows, until the stopping rule is met.

    An early one must clear each limit by three standard errors (Haybittle and Peto), so it adds
    almost nothing to the chance of a wrong verdict. Going on past the planned one depends on the
    attacks' growth alone, so an inconclusive audit gets no second try at a pass.
    """
    for estimates in analyses:
        decision = judge(estimates, limits, baseline)
        if estimates.analysis == "final":
            break
        may_stop = estimates.analysis == "planned" or all(map(_is_clear, decision.rulings.values()))
        if may_stop and not goes_on(estimates):
            break
    return decision


def _is_clear(ruling: Ruling) -> bool:
    (value, *ends), question = ruling.estimate, ruling.question
    if ruling.rule.verdict == INCONCLUSIVE or math.isnan(sum(ends)):
        return ruling.rule.verdict != INCONCLUSIVE
    wider = Estimate(value, *(value + (end - value) * EARLY_Z / Z for end in ends))
    if ruling.rule.verdict == PASS:
        return question.is_within(wider.low, wider.high)
    return question.is_above(wider) or question.is_below(wider)


def goes_on(estimates: Estimates) -> bool:
    """Whether an attack still grows with the shadows. With too few to halve, it is taken to."""
    growth = estimates.growth
    return growth is None or any(gain.value > GROWTH and gain.low > 0 for gain in growth)
