import numpy as np
import pytest

from fuaudit.audit.influence import Layout, measure_influence

FORGOTTEN, RECORDS = 300, 1800


def measure(seed, after_holds, before_holds=1.0, disguise=lambda margins, labels: margins):
    """Synthetic margins, in which training lifts a hard record by more than an easy one."""
    rng = np.random.default_rng(seed)
    labels, usual = rng.integers(5, size=RECORDS), rng.normal(3, 3, RECORDS)
    lift = 2 / (1 + np.exp(usual / 2)) * (np.arange(RECORDS) < FORGOTTEN)

    def model(holds):
        return usual + holds * lift + rng.normal(0, 0.3, 5)[labels] + rng.normal(0, 0.5, RECORDS)

    references = np.stack([model(0) for _ in range(6)])
    after = disguise(model(after_holds), labels)
    return of_margins(model(before_holds), after, references, labels, FORGOTTEN)


def of_margins(before, after, references, strata, forgotten):
    views = before[None], after[None], np.array(references)[:, None]
    return measure_influence(
        *views,
        Layout(forgotten, strata, np.arange(len(strata)), before[:, None][:, :0]),
        np.ones(1),
    )


@pytest.mark.parametrize("truth", [0, 0.5, 1, -1])
def test_the_interval_covers_the_share_that_is_left(truth):
    estimates = [measure(seed, truth).estimate for seed in range(40)]
    assert np.mean([low <= truth <= high for _, low, high in estimates]) >= 0.875
    assert np.mean([high - low for _, low, high in estimates]) < 0.35


def test_rescaled_or_shifted_logits_hide_nothing():
    disguised = measure(0, 1, disguise=lambda margins, labels: margins / 3 - labels)
    assert disguised.estimate.value == pytest.approx(measure(0, 1).estimate.value, abs=0.05)


def test_without_a_trace_in_the_before_model_nothing_is_estimated():
    assert measure(0, 0, before_holds=0) is None


def test_a_constant_after_model_is_not_taken_for_one_that_forgot():
    assert np.isnan(measure(0, 1, disguise=lambda margins, _: 0 * margins).estimate.value)


def test_records_that_come_back_are_flagged():
    rng = np.random.default_rng(0)

    def healed(returns):
        captured = []
        influence = measure(0, 0, disguise=lambda margins, _: captured.append(margins) or margins)
        lift = returns * (np.arange(RECORDS) < FORGOTTEN)
        return influence.rebound_p_value(captured[0] + lift + rng.normal(0, 0.3, (1, RECORDS)))

    assert healed(0.2) < 0.001
    assert min(healed(0) for _ in range(10)) > 0.01


def test_over_and_under_forgetting_that_cancel_are_flagged():
    mixed = measure(0, np.resize([1, -1], RECORDS))
    assert abs(mixed.estimate.value) < 0.3
    assert mixed.spread_p_value(np.random.default_rng(0)) <= 0.001
    assert (
        sum(measure(seed, 0).spread_p_value(np.random.default_rng(0)) <= 0.01 for seed in range(20))
        <= 1
    )


def test_many_small_classes_raise_no_false_spread():
    strata, alarms = np.resize(np.arange(100), 900), 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        before, after, *references = rng.normal(1, 3, 900) + rng.normal(size=(10, 900))
        before[:400] += 1
        found = of_margins(before, after, references, strata, 400)
        alarms += found.spread_p_value(rng) <= 0.02
    assert alarms <= 1
