"""Influence when a whole class is deleted.

The holdout then shifts along with the forget set, so the after model is placed on a line from
references that never saw the class (0) to the before model (1), in three ways. Each catches a
disguise that the others miss.
"""

import numpy as np
from scipy import stats

from fuaudit.arrays import Floats
from fuaudit.audit.intervals import TAIL, Estimate
from fuaudit.audit.table import ClassScores


def measure_class_influence(
    before: ClassScores, after: ClassScores, references: list[ClassScores]
) -> dict[str, Estimate]:
    expected = np.stack([reference.margins for reference in references])

    def pattern(model: ClassScores, others: Floats) -> float:
        design = np.column_stack([before.margins, others.mean(0), np.ones(len(model.margins))])
        # Standardised, so that shrinking the logits does not shrink the likeness.
        scaled = model.margins / (model.margins.std() + 1e-12)
        return float(np.linalg.lstsq(design, scaled)[0][0])

    patterns = [pattern(model, np.delete(expected, at, 0)) for at, model in enumerate(references)]
    return {
        "its confidence in the class": _placed(
            after.margins.mean(), before.margins.mean(), expected.mean(1)
        ),
        "which records it favours": _placed(
            pattern(after, expected), pattern(before, expected), np.array(patterns)
        ),
        "how well it relearns the class": _placed(
            after.separation, before.separation, np.array([r.separation for r in references])
        ),
    }


def _placed(after: float, before: float, references: Floats) -> Estimate:
    """With the interval in which one more reference would fall in all three ways."""
    count, centre = len(references), references.mean()
    margin = stats.t.isf(TAIL / 3, count - 1) * references.std(ddof=1) * np.sqrt(1 + 1 / count)
    span = before - centre
    if not span > margin:
        return Estimate.undefined()
    value = (after - centre) / span
    return Estimate(float(value), float(value - margin / span), float(value + margin / span))
