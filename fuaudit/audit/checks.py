"""The checks, and the rule that turns an interval and a limit into a verdict."""

import math
from dataclasses import dataclass

from fuaudit.audit.intervals import Estimate
from fuaudit.audit.result import Check, Verdict


@dataclass(frozen=True)
class Definition:
    title: str
    perfect: float | None
    """For a two-sided check, the centre of the allowed range."""
    passed: str
    failed: str
    undershot: str = ""

    def allowed(self, limit: float) -> tuple[float, float]:
        return (-math.inf if self.perfect is None else 2 * self.perfect - limit), limit


CHECKS = {
    "influence": Definition(
        "Effect left in the model",
        0,
        "What is left of the forgotten records' effect is within the limit.",
        "The after model still holds the forgotten records.",
        "The unlearning overshot: the after model treats the forgotten records as worse than "
        "unseen ones, which marks them out.",
    ),
    "residual_auc": Definition(
        "Attack on the new model",
        0.5,
        "From the after model alone, the attack hardly tells forgotten records from unseen ones.",
        "From the after model alone, an attacker can tell forgotten records from unseen ones.",
        "The forgotten records stand out in the after model by scoring worse than unseen ones.",
    ),
    "residual_tpr": Definition(
        "Found in the new model",
        None,
        "The share of forgotten records that the attack on the after model finds is within "
        "the limit.",
        "From the after model alone, an attacker picks out many forgotten records.",
    ),
    "deletion_auc": Definition(
        "Attack on both models",
        0.5,
        "What the two models together reveal of the deleted records is within the limit.",
        "With both models, an attacker can tell which records were deleted.",
        "With both models, an attacker who reverses the scores can tell which were deleted.",
    ),
    "deletion_tpr": Definition(
        "Found, at 1% false alarms",
        None,
        "The share of deleted records that the attack on both models finds is within the limit.",
        "With both models, an attacker picks out many deleted records with few false alarms.",
    ),
    "reconstructed": Definition(
        "Records rebuilt",
        None,
        "No more records than the limit were rebuilt from the two checkpoints.",
        "Forgotten records can be rebuilt from the two checkpoints.",
    ),
    "accuracy_drop": Definition(
        "Accuracy lost",
        None,
        "The after model keeps its accuracy on the classes that it should keep.",
        "The after model has lost too much accuracy.",
    ),
    "brought_back": Definition(
        "Earlier deletions undone",
        None,
        "Nothing shows that the after model holds records that other requests removed.",
        "The after model holds records that one of the folder's requests removed.",
    ),
    "regression": Definition(
        "Checks worse than the baseline",
        None,
        "No check is significantly worse than in the baseline.",
        "It is significantly worse than the baseline:",
    ),
}


def defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


def judge(name: str, estimate: Estimate, limit: float, records: int, undefined: str) -> Check:
    """`records` is the size of the sample that bounds the interval's width."""
    definition = CHECKS[name]
    floor, ceiling = definition.allowed(limit)
    value, low, high = estimate
    verdict = Verdict.INCONCLUSIVE
    if not all(map(math.isfinite, estimate)):
        reason = undefined
    elif floor <= low and high <= ceiling:
        verdict, reason = Verdict.PASS, definition.passed
    elif low > ceiling or high < floor:
        verdict, reason = Verdict.FAIL, definition.failed if low > ceiling else definition.undershot
    else:
        reason = f"The interval crosses the limit. {_to_settle(estimate, floor, ceiling, records)}"
    return Check(
        value=defined(value),
        low=defined(low),
        high=defined(high),
        limit=limit,
        verdict=verdict,
        reason=reason,
    )


def _to_settle(estimate: Estimate, floor: float, ceiling: float, records: int) -> str:
    room = min(abs(estimate.value - floor), abs(estimate.value - ceiling))
    reach = max(estimate.high - estimate.value, estimate.value - estimate.low)
    if estimate.high - estimate.low > 2 * (ceiling - floor):
        return "It is wide, because these records leave little trace. Audit a much larger deletion."
    if reach > 5 * room:
        return "The value is so near it that only a clearly better model would settle this."
    needed = float(f"{1.2 * records * (reach / room) ** 2:.2g}")
    return f"About {needed:,.0f} records in place of {records:,} would settle it."


def skipped(limit: float, reason: str) -> Check:
    return Check(limit=limit, verdict=Verdict.SKIPPED, reason=reason)


def overruled(check: Check, reason: str, *verdicts: Verdict) -> Check:
    """Make the check inconclusive if it would pass, or if it has one of `verdicts`."""
    if check.verdict not in (Verdict.PASS, *verdicts):
        return check
    return check.model_copy(update={"verdict": Verdict.INCONCLUSIVE, "reason": reason})
