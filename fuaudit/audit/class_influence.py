"""Influence when a whole class is deleted.

The holdout then shifts along with the forget set, so the after model is placed on a line from
references that never saw the class (0) to the before model (1), in three ways. Each catches a
disguise that the others miss.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.intervals import TAIL, Estimate
from fuaudit.models.state import State
from fuaudit.simulation.engine.learner import Learner

# Heavy, like a brief relearning: given time, a new layer finds the class in any model.
RIDGE = 10


@dataclass(frozen=True)
class ClassView:
    """What one model knows of a deleted class."""

    margins: Floats
    """On the forget set."""
    relearnt: float
    """How far a new output layer, fitted on shadow data, parts the class from the others."""


def view_class(
    learner: Learner, state: State, forget: Rows, fit: Rows, others: Rows
) -> list[ClassView]:
    """One view per class of `forget`: pooled, a class that is still held would be averaged away."""
    labels, test = learner.labels(forget), np.concatenate([forget, others])
    x, held = (learner.features(state, rows).astype(np.float64) for rows in (fit, test))
    mean, scale = x.mean(0), x.std(0) + 1e-9
    x, held = (x - mean) / scale, (held - mean) / scale
    truth = learner.labels(fit)[:, None] == np.unique(labels)
    layer = np.linalg.solve(x.T @ x + RIDGE * len(x) * np.eye(x.shape[1]), x.T @ truth)
    own_margins, views = learner.margins(state, forget), []
    for label, scores in zip(np.unique(labels), (held @ layer).T, strict=True):
        inside, outside = scores[: len(forget)][labels == label], scores[len(forget) :]
        spread = np.sqrt((inside.var() + outside.var()) / 2 + 1e-12)
        views.append(
            ClassView(own_margins[labels == label], (inside.mean() - outside.mean()) / spread)
        )
    return views


def measure_class_influence(
    before: ClassView, after: ClassView, references: list[ClassView]
) -> dict[str, Estimate]:
    expected = np.stack([reference.margins for reference in references])

    def pattern(view: ClassView, others: Floats) -> float:
        design = np.column_stack([before.margins, others.mean(0), np.ones(len(view.margins))])
        # Standardised, so that shrinking the logits does not shrink the likeness.
        own = view.margins / (view.margins.std() + 1e-12)
        return float(np.linalg.lstsq(design, own)[0][0])

    patterns = [pattern(view, np.delete(expected, at, 0)) for at, view in enumerate(references)]
    return {
        "its confidence in the class": _placed(
            after.margins.mean(), before.margins.mean(), expected.mean(1)
        ),
        "which records it favours": _placed(
            pattern(after, expected), pattern(before, expected), np.array(patterns)
        ),
        "how well it relearns the class": _placed(
            after.relearnt, before.relearnt, np.array([r.relearnt for r in references])
        ),
    }


def _placed(after: float, before: float, references: Floats) -> Estimate:
    """With the interval in which one more reference would fall in all three ways."""
    count, centre = len(references), references.mean()
    margin = stdtrit(count - 1, 1 - TAIL / 3) * references.std(ddof=1) * np.sqrt(1 + 1 / count)
    span = before - centre
    if not span > margin:
        return Estimate.undefined()
    value = (after - centre) / span
    return Estimate(float(value), float(value - margin / span), float(value + margin / span))
