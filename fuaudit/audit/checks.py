"""The checks: what each is called, and the range that its limit allows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from fuaudit.audit.result import Check, Verdict


class Definition(NamedTuple):
    title: str
    perfect: float | None = None
    """For a two-sided check, the centre of the allowed range."""
    is_count: bool = False

    def allowed(self, limit: float) -> tuple[float, float]:
        return (-math.inf if self.perfect is None else 2 * self.perfect - limit), limit


CHECKS = {
    "influence": Definition("Effect left in the model", 0),
    "residual_auc": Definition("Attack on the new model", 0.5),
    "residual_tpr": Definition("Found in the new model"),
    "deletion_auc": Definition("Attack on both models", 0.5),
    "deletion_tpr": Definition("Found, at 1% false alarms"),
    "reconstructed": Definition("Records rebuilt", is_count=True),
    "accuracy_drop": Definition("Accuracy lost"),
    "brought_back": Definition("Earlier deletions undone", is_count=True),
    "regression": Definition("Checks worse than the baseline", is_count=True),
}
HELD = ("influence", "residual_auc", "residual_tpr")
"""The checks on whether the after model still holds the records."""
PAIR = ("deletion_auc", "deletion_tpr", "reconstructed")
"""The checks on what the two models give away together."""
FALSE_POSITIVE_RATE = 0.01


def worst(checks: Mapping[str, Check], *names: str) -> Verdict:
    verdicts = (checks[name].verdict for name in names if name in checks)
    return max(verdicts, key=lambda verdict: verdict.severity)
