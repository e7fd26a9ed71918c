import numpy as np
import pytest

from fuaudit.audit.influence import Layout, measure_influence

FORGOTTEN, RECORDS = 300, 1800


def measure(seed, after_holds, before_holds=1.0, disguise=lambda margins, labels: margins):
    """Synthetic margins, in which training lifts a hard record by more than an easy one."""
    rng = np.random.default_rng(seed)
    labels, mean = rng.integers(5, size=RECORDS), rng.normal(3, 3, RECORDS)
    lift = 2 / (1 + np.exp(mean / 2)) * (np.arange(RECORDS) < FORGOTTEN)

    def model(holds):
        return mean + holds * lift + rng.normal(0, 0.3, 5)[labels] + rng.normal(0, 0.5, RECORDS)

    references = np.stack([model(0) for _ in range(6)])
    after = disguise(model(after_holds), labels)
    return of_margins(model(before_holds), after, references, labels, FORGOTTEN)


def of_margins(before, after, references, strata, forgotten):
    signals = before[None], after[None], np.array(references)[:, None]
    return measure_influence(
        *signals,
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

    def relearned(returns):
        captured = []
        influence = measure(0, 0, disguise=lambda margins, _: captured.append(margins) or margins)
        lift = returns * (np.arange(RECORDS) < FORGOTTEN)
        return influence.relearning(captured[0] + lift + rng.normal(0, 0.3, (1, RECORDS)))

    assert relearned(0.2).p_value < 0.001
    assert not any(
        p <= 0.01 and effect > 0.05 * before for p, effect, before in map(relearned, [0] * 10)
    )


def test_over_and_under_forgetting_that_cancel_are_flagged():
    mixed = measure(0, np.resize([1, -1], RECORDS))
    assert abs(mixed.estimate.value) < 0.3
    assert mixed.spread(np.random.default_rng(0)).p_value <= 0.001
    assert (
        sum(measure(seed, 0).spread(np.random.default_rng(0)).p_value <= 0.01 for seed in range(20))
        <= 1
    )


def test_many_small_classes_raise_no_false_spread():
    strata, alarms = np.resize(np.arange(100), 900), 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        before, after, *references = rng.normal(1, 3, 900) + rng.normal(size=(10, 900))
        before[:400] += 1
        found = of_margins(before, after, references, strata, 400)
        alarms += found.spread(rng).p_value <= 0.02
    assert alarms <= 1
