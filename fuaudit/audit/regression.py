"""The `regression` check: how many others are significantly worse than in an earlier audit."""

import math
from collections.abc import Mapping

from scipy.special import ndtri

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.estimates import Reading
from fuaudit.audit.intervals import TAIL, Estimate, Z
from fuaudit.audit.result import Check


def regression(estimates: Mapping[str, Estimate], baseline: Mapping[str, Check]) -> Reading:
    pairs = {
        name: (Estimate(old.value, old.low or 0, old.high or 0), new)
        for name, new in estimates.items()
        if (old := baseline.get(name)) and old.value is not None and math.isfinite(new.value)
    }
    if not pairs.keys() - {"reconstructed", "accuracy_drop", "brought_back"}:
        return Reading()
    # Each check is one more chance of a false alarm, so they share the usual 2.5%.
    z = ndtri(1 - TAIL / len(pairs))
    worse = [
        f"{name} went from {old.value:z.2f} to {new.value:z.2f}"
        for name, (old, new) in pairs.items()
        if _badness(name, new) - _badness(name, old) > z * math.hypot(_error(old), _error(new))
    ]
    return Reading(Estimate.exactly(len(worse)), detail="; ".join(worse))


def _badness(name: str, estimate: Estimate) -> float:
    perfect = CHECKS[name].perfect
    return estimate.value if perfect is None else abs(estimate.value - perfect)


def _error(estimate: Estimate) -> float:
    width = estimate.high - estimate.low
    return width / (2 * Z) if math.isfinite(width) else 0
