import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from fuaudit.audit.intervals import (
    auc,
    auc_gain,
    fewest_negatives,
    for_groups,
    paired_drop,
    tpr,
)
from fuaudit.audit.predictions import margins
from fuaudit.data.matching import draw_alike, mismatch

scores = st.lists(st.integers(-4, 4), min_size=1, max_size=30).map(np.array)


@given(scores, scores)
def test_auc_agrees_with_scikit_learn_and_never_has_zero_width(positives, negatives):
    truth = [1] * len(positives) + [0] * len(negatives)
    value, low, high = auc(positives, negatives)
    assert value == pytest.approx(roc_auc_score(truth, [*positives, *negatives]))
    assert 0 <= low <= value <= high <= 1
    assert high - low > 0.03


@given(scores, scores)
def test_tpr_lies_in_its_interval(positives, negatives):
    value, low, high = tpr(positives, negatives, 0.01, np.random.default_rng(0))
    assert 0 <= low <= value <= high <= 1
    assert np.mean(positives > negatives.max()) <= value <= np.mean(positives >= negatives.max())


@pytest.mark.parametrize("shift", [0, 1.5])
def test_intervals_cover_the_truth(shift):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        positives, negatives = rng.normal(shift, 1, 150), rng.normal(0, 1, 600)
        before = rng.random(400) < 0.9
        truths = [
            (auc(positives, negatives), norm.cdf(shift / np.sqrt(2))),
            (tpr(positives, negatives, 0.01, rng), norm.sf(norm.isf(0.01) - shift)),
            (paired_drop(before, before & (rng.random(400) > 0.05)), 0.045),
        ]
        covered.append([estimate.low <= truth <= estimate.high for estimate, truth in truths])
    assert np.mean(covered, axis=0).min() >= 0.92


def test_repeating_each_record_does_not_narrow_an_interval():
    rng = np.random.default_rng(0)
    parts = rng.normal(0.5, 1, 100), rng.normal(0, 1, 300)
    groups = np.arange(100), np.arange(100, 400)
    once = for_groups(auc(*parts), parts, groups, (0, 1))
    parts, groups = ([np.repeat(side, 10) for side in pair] for pair in (parts, groups))
    assert for_groups(auc(*parts), parts, groups, (0, 1)) == pytest.approx(once, abs=0.003)


def test_the_gain_in_auc_is_paired():
    rng = np.random.default_rng(0)
    first = rng.normal(1, 1, 200), rng.normal(0, 1, 600)
    second = first[0] - 0.1, first[1]
    value, low, high = auc_gain(first, second)
    assert value == pytest.approx(auc(*first).value - auc(*second).value)
    assert 0 < low < high < 0.04


def test_margins_rank_records_on_which_the_softmax_has_saturated():
    logits = np.array([[30, 0, 0], [0, 40, 0]], np.float32)
    assert margins(logits, np.array([0, 1])) == pytest.approx([30 - np.log(2), 40 - np.log(2)])


@given(st.integers(0, 999))
def test_unseen_records_are_drawn_in_the_forget_sets_mix(seed):
    rng = np.random.default_rng(seed)
    skewed = rng.choice(8, 200, p=rng.dirichlet(np.full(8, 0.3)))
    strata = np.concatenate([skewed, rng.integers(8, size=4000)])
    drawn = draw_alike(np.arange(200, 4200), np.arange(200), strata, 2000, rng)
    assert mismatch(drawn, np.arange(200), strata) <= 0.02
    assert 400 <= len(set(drawn)) == len(drawn) <= 2010


def test_a_true_positive_rate_has_a_lower_bound_from_the_stated_number_of_negatives():
    fewest, rng = fewest_negatives(0.01), np.random.default_rng(0)
    lows = [tpr(np.ones(200), np.zeros(count), 0.01, rng).low for count in (fewest - 1, fewest)]
    assert (fewest, lows[0], lows[1] > 0.9) == (368, 0, True)
