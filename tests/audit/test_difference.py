import numpy as np
import pytest

from fuaudit.audit.attacks.difference import CONSTRUCTIONS
from fuaudit.audit.findings import degradation


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("direct-concat", [0.7, 0.1, 0.2, 0.3, 0.6, 0.1]),
        ("sorted-concat", [0.1, 0.2, 0.7, 0.6, 0.1, 0.3]),
        ("direct-difference", [0.4, -0.5, 0.1]),
        ("sorted-difference", [-0.5, 0.1, 0.4]),
        ("distance", [np.sqrt(0.42)]),
    ],
)
def test_features_sort_both_posteriors_by_the_before_model(name, expected):
    before, after = np.array([[0.7, 0.1, 0.2]]), np.array([[0.3, 0.6, 0.1]])
    assert CONSTRUCTIONS[name](before, after)[0] == pytest.approx(expected)


def test_degradation_credits_a_move_towards_each_records_true_status():
    count, rate = degradation(np.array([0.4, -0.2]), np.array([-0.1, -0.5]))
    assert (count, rate) == pytest.approx((0.75, 0.2))
