"""Each row of the decision table, each control and the stopping rule, on made-up estimates."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuaudit.audit import policy
from fuaudit.audit.context import Context, EarlierRequest, EarlierRequests
from fuaudit.audit.estimates import (
    UNDEFINED,
    Diagnostics,
    Estimates,
    HoldoutFit,
    Reading,
    Resemblance,
    SideTest,
)
from fuaudit.audit.intervals import Estimate
from fuaudit.audit.result import AttackResult, Check
from fuaudit.audit.wording import control_detail, reason_for
from fuaudit.settings import Limits

E = Estimate
CLEAN, HIGH, CHANCE, NONE = E(0, -0.2, 0.2), E(0.8, 0.6, 1), E(0.5, 0.45, 0.55), E.exactly(0)
CERTAIN, DOUBTFUL = SideTest(0.001, 1, 1), SideTest(0.01, 1, 1)
FEW, UNLIKE, NO_TRACE = (
    Diagnostics((29, 500)),
    Diagnostics(mismatch=0.06),
    Diagnostics(has_trace=False),
)
EXACT, PROXY = Context(exact_references=True), Context(uses_proxy=True)


def ruling(check, estimate=UNDEFINED, **given):
    of_audit = {
        k: given.pop(k) for k in ("context", "diagnostics", "attacks", "distance") if k in given
    }
    estimates = Estimates(
        {check: [Reading(estimate, 100, **given)]}, **{"context": EXACT} | of_audit
    )
    return policy.judge(estimates, Limits()).rulings[check]


def attack(auc, question="residual"):
    unrated = dict.fromkeys(("auc_low", "auc_high", "tpr_at_1pct_fpr", "tpr_at_01pct_fpr"))
    return [AttackResult(name="other", question=question, access="black-box", auc=auc, **unrated)]


def earlier(estimate=None, obstacle=""):
    check = estimate and Check(
        **estimate._asdict(), limit=0.5, verdict="inconclusive", reason="Wide."
    )
    return Context(earlier=EarlierRequests(0, [EarlierRequest(9, check, obstacle)]))


# The code, its verdict, words of its reason, and what leads to it.
ROWS = [
    ("outside_threat", "skipped", "only the after", ruling("deletion_auc", flag="outside_threat")),
    (
        "nothing_to_rebuild",
        "skipped",
        "--forget",
        ruling("reconstructed", NONE, flag="nothing_to_rebuild"),
    ),
    ("no_network", "skipped", "neural", ruling("reconstructed", NONE, flag="no_network")),
    (
        "forget_unknown",
        "inconclusive",
        "Only estimated",
        ruling("residual_auc", CHANCE, flag="forget_unknown"),
    ),
    (
        "columns_read",
        "fail",
        "still uses",
        ruling("influence", NONE, flag="columns_read", diagnostics=FEW),
    ),
    ("too_few_records", "inconclusive", "29 forgotten", ruling("influence", HIGH, diagnostics=FEW)),
    (
        "confounded",
        "inconclusive",
        "by 6%",
        ruling("residual_auc", E(0.8, 0.7, 0.9), diagnostics=UNLIKE),
    ),
    ("above_limit", "fail", "still holds", ruling("influence", HIGH, diagnostics=UNLIKE)),
    ("below_limit", "fail", "overshot", ruling("influence", E(-0.8, -1, -0.6))),
    ("margins_above", "fail", "still holds", ruling("influence", CLEAN, by_margins=HIGH)),
    ("margins_below", "fail", "overshot", ruling("influence", CLEAN, by_margins=E(-1, -2, -0.6))),
    (
        "control_fails",
        "inconclusive",
        "no trace",
        ruling("influence", CLEAN, spread=CERTAIN, diagnostics=NO_TRACE),
    ),
    (
        "probes_inapplicable",
        "skipped",
        "no leak. Why",
        ruling("reconstructed", NONE, flag="probes_inapplicable", detail="Why"),
    ),
    (
        "columns_never_read",
        "inconclusive",
        "ignores",
        ruling("influence", flag="columns_never_read"),
    ),
    (
        "no_class_references",
        "inconclusive",
        "more shadows",
        ruling("influence", flag="no_class_references"),
    ),
    (
        "other_classes_too_few",
        "inconclusive",
        "apart",
        ruling("influence", flag="other_classes_too_few"),
    ),
    (
        "too_few_negatives",
        "inconclusive",
        "368",
        ruling("deletion_tpr", E(0.5, 0, 0.6), flag="too_few_negatives"),
    ),
    ("undefined", "inconclusive", "too unlike", ruling("influence", E(0, -np.inf, 0.1))),
    ("relearned", "fail", "comes back", ruling("influence", CLEAN, relearning=CERTAIN)),
    ("uneven", "fail", "average hides", ruling("influence", CLEAN, spread=CERTAIN)),
    ("side_test_doubt", "inconclusive", "a sign that", ruling("influence", CLEAN, spread=DOUBTFUL)),
    ("crosses_limit", "inconclusive", "About 270 records", ruling("influence", E(0.3, 0, 0.6))),
    (
        "margins_doubt",
        "inconclusive",
        "is 0.60",
        ruling("influence", CLEAN, by_margins=E(0.6, 0, 1)),
    ),
    (
        "attack_dissents",
        "inconclusive",
        "reached 0.61",
        ruling("residual_auc", CHANCE, attacks=attack(0.61)),
    ),
    (
        "requests_unsettled",
        "inconclusive",
        "Wide.",
        ruling("brought_back", NONE, flag="made_elsewhere", context=earlier(CLEAN)),
    ),
    (
        "request_shows",
        "inconclusive",
        "0.60",
        ruling("brought_back", NONE, context=earlier(E(0.6, 0.1, 1))),
    ),
    (
        "requests_gone",
        "skipped",
        "is gone",
        ruling("brought_back", NONE, context=earlier(obstacle="gone")),
    ),
    ("within_limit", "pass", "within the limit", ruling("influence", CLEAN)),
]


def test_every_row_has_a_test():
    assert [row[0] for row in ROWS] == [rule.code for rule in policy.RULES]


@pytest.mark.parametrize(("code", "verdict", "words", "found"), ROWS, ids=[row[0] for row in ROWS])
def test_a_row(code, verdict, words, found):
    assert (found.rule.code, found.rule.verdict) == (code, verdict)
    assert words in reason_for(found)


WEAK, SLIGHT = SideTest(0.1, 1, 1), SideTest(0.001, 0.04, 1)


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("above_limit", ruling("influence", HIGH, diagnostics=FEW, combined_p_value=0.001)),
        ("above_limit", ruling("reconstructed", E.exactly(1), flag="probes_inapplicable")),
        ("below_limit", ruling("residual_auc", E(0.2, 0.15, 0.25))),
        ("crosses_limit", ruling("residual_auc", E(0.43, 0.38, 0.48))),
        ("within_limit", ruling("accuracy_drop", E(-0.2, -0.3, -0.1), diagnostics=NO_TRACE)),
        ("within_limit", ruling("deletion_tpr", E(0.1, 0, 0.2), flag="too_few_negatives")),
        ("within_limit", ruling("influence", CLEAN, spread=WEAK)),
        ("side_test_doubt", ruling("influence", CLEAN, spread=WEAK, relearning=WEAK)),
        ("within_limit", ruling("influence", CLEAN, spread=SLIGHT, relearning=SLIGHT)),
        ("side_test_doubt", ruling("influence", CLEAN, spread=CERTAIN, context=Context())),
        (
            "side_test_doubt",
            ruling("influence", CLEAN, spread=SideTest(0.1), context=PROXY, distance=0.2),
        ),
        (
            "within_limit",
            ruling("influence", CLEAN, spread=SideTest(0.1), context=PROXY, distance=0.3),
        ),
        ("side_test_doubt", ruling("influence", CLEAN, spread=SideTest(np.nan, 1, 1))),
        ("margins_doubt", ruling("influence", CLEAN, by_margins=E(-0.4, -0.6, -0.3))),
        ("attack_dissents", ruling("residual_auc", CHANCE, attacks=attack(None))),
        ("attack_dissents", ruling("deletion_auc", CHANCE, attacks=attack(0.8, "baseline"))),
        ("within_limit", ruling("residual_auc", CHANCE, attacks=attack(0.9, "deletion"))),
        ("within_limit", ruling("brought_back", NONE, context=earlier(CLEAN))),
    ],
)
def test_where_one_row_ends_and_the_next_begins(code, found):
    assert found.rule.code == code


@pytest.mark.parametrize(
    ("name", "field", "holding", "failing"),
    [
        ("enough_records", "independent", (30, 30), (30, 29)),
        ("holdout_matches", "mismatch", 0.05, 0.051),
        ("sets_look_alike", "null_aucs", (E(0.7, 0.6, 0.8), CHANCE), (E(0.7, 0.61, 0.8), CHANCE)),
        ("sets_look_alike", "null_aucs", (CHANCE, UNDEFINED), (CHANCE, E(0.4, 0.3, 0.44))),
        (
            "holdout_is_unseen",
            "holdout_fit",
            HoldoutFit(0.2, 0, 1, E(0.6, 0.58, 0.62), E(0.56, 0.54, 0.58)),
            HoldoutFit(0.2, 0, 1, E(0.6, 0.58, 0.62), E(0.54, 0.52, 0.56)),
        ),
        (
            "shadows_resemble_before",
            "resemblance",
            [Resemblance(0.9, 0.84, 0.01)] * 2,
            [Resemblance(0.9, 0.82, 0.01)] * 2,
        ),
        ("shadows_resemble_before", "resemblance", [Resemblance(1, 1, 0)] * 2, []),
        ("before_shows_trace", "has_trace", True, False),
    ],
)
def test_a_control(name, field, holding, failing):
    details = []
    for value, holds in ((holding, True), (failing, False)):
        estimates = Estimates({}, Context(), Diagnostics(**{field: value}))
        assert policy.controls(estimates) == {name: holds}
        details.append(control_detail(name, holds, estimates))
    assert len(details[0]) < len(details[1])


figures = st.floats(-2, 2) | st.just(np.nan)


@given(
    st.sampled_from(policy.CONTROLLED),
    figures,
    figures,
    st.sampled_from([FEW, UNLIKE, NO_TRACE, Diagnostics()]),
)
def test_a_pass_needs_the_whole_interval_and_every_control(check, low, high, diagnostics):
    estimate = E((low + high) / 2, *sorted([low, high]))
    estimates = Estimates({check: [Reading(CHANCE), Reading(estimate)]}, EXACT, diagnostics)
    found = policy.judge(estimates, Limits(residual_tpr=0.6, deletion_tpr=0.6, influence=0.6))
    floor, ceiling = found.rulings[check].question.allowed
    is_sound = diagnostics == Diagnostics() and floor <= estimate.low <= estimate.high <= ceiling
    assert (found.verdict == "pass") == is_sound


@pytest.mark.parametrize(
    ("value", "growth", "stops_at"),
    [
        (0.1, 0, "early"),
        (0.9, 0, "early"),
        # An early analysis needs more room than a later one.
        (0.25, 0, "planned"),
        (-0.25, 0, "planned"),
        (0.75, 0, "planned"),
        # An inconclusive audit gets no second try at a pass.
        (0.5, 0, "planned"),
        (0.1, 0.03, "final"),
    ],
)
def test_the_stopping_rule(value, growth, stops_at):
    readings = {"influence": [Reading(E(value, value - 0.2, value + 0.2))]}
    estimates = Estimates(readings, EXACT, growth=[E.exactly(growth)])
    analyses = (replace(estimates, analysis=name) for name in ("early", "planned", "final"))
    assert policy.decide(analyses, Limits()).estimates.analysis == stops_at
