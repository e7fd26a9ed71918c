"""The `regression` check: whether any other is significantly worse than in an earlier audit."""

import math
from collections.abc import Mapping
from statistics import NormalDist

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.intervals import TAIL, Z
from fuaudit.audit.result import Check, Verdict


def check_regression(checks: Mapping[str, Check], earlier: Mapping[str, Check]) -> Check:
    pairs = {
        name: (earlier[name], check)
        for name, check in checks.items()
        if name in earlier
        and name != "regression"
        and None not in (check.value, earlier[name].value)
    }
    if not pairs.keys() - {"reconstructed", "accuracy_drop", "brought_back"}:
        reason = "No attack has a value in both this audit and the baseline. Give another baseline."
        return Check(limit=0, verdict=Verdict.INCONCLUSIVE, reason=reason)
    # Each check is one more chance of a false alarm, so they share the usual 2.5%.
    z = NormalDist().inv_cdf(1 - TAIL / len(pairs))
    worse = [
        f"{name} went from {old.value:z.2f} to {new.value:z.2f}"
        for name, (old, new) in pairs.items()
        if _badness(name, new) - _badness(name, old) > z * math.hypot(_error(old), _error(new))
    ]
    words = CHECKS["regression"]
    reason = f"{words.failed} {'; '.join(worse)}." if worse else words.passed
    return Check(
        value=len(worse), limit=0, verdict=Verdict.FAIL if worse else Verdict.PASS, reason=reason
    )


def _badness(name: str, check: Check) -> float:
    perfect, value = CHECKS[name].perfect, check.value or 0
    return value if perfect is None else abs(value - perfect)


def _error(check: Check) -> float:
    return 0 if check.low is None or check.high is None else (check.high - check.low) / (2 * Z)
