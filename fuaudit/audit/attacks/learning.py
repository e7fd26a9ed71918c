"""Learning from shadow pairs how to weigh a record's measures."""

from collections.abc import Callable, Iterable

import numpy as np
from sklearn.linear_model import LogisticRegression

from fuaudit.arrays import Floats, Mask, Rows
from fuaudit.audit.attacks.evidence import Evidence
from fuaudit.audit.table import Pair

# A model that overshoots far past any shadow must not send the regression astray.
LARGEST_Z_SCORE = 12
LIKENESS_SCALE = 0.8
LEAST_WEIGHT = 0.02

Features = Callable[[Evidence, Pair], Floats]


def weighed(context: Floats, *z_scores: Floats) -> Floats:
    """Features in which each z-score counts according to the record's `context`."""
    clipped = np.clip(z_scores, -LARGEST_Z_SCORE, LARGEST_Z_SCORE)
    return np.hstack([context, *(z_score[:, None] * context for z_score in clipped)])


def likeness(evidence: Evidence, by_weights: bool) -> Floats:
    """How much each shadow pair should count. The method is not known, so it is judged by how
    far the after model moved, on records whose status is known."""

    def movement(pair: Pair) -> list[float]:
        before, after = pair.before.margins[pair.unseen], pair.after.margins[pair.unseen]
        unlike = 1 - np.corrcoef(before, after)[0, 1] if after.std() > 0 else 1
        return [np.log(unlike + 1e-4) / 2, 2 * np.log(pair.distance + 0.03) * by_weights]

    gaps = np.array([movement(pair) for pair in evidence.shadows]) - movement(evidence.target)
    squares = np.square(gaps / LIKENESS_SCALE).sum(1)
    return np.asarray(np.exp((squares.min() - squares) / 2) + LEAST_WEIGHT)


def learnt_scores(
    evidence: Evidence,
    features: Features,
    examples: Iterable[tuple[Pair, Rows, Mask]],
    weights: Floats | None = None,
    of_target: Features | None = None,
) -> Floats:
    """Log-odds of having been deleted, by a logistic regression on the shadow pairs' `examples`."""
    parts = []
    for at, (pair, rows, deleted) in enumerate(examples):
        if features not in pair.features:
            pair.features[features] = features(evidence, pair)[rows]
        weight = 1.0 if weights is None else weights[at]
        parts.append((pair.features[features], deleted, np.full(len(rows), weight)))
    x, y, shares = map(np.concatenate, zip(*parts, strict=True))
    classifier = LogisticRegression(C=0.1, solver="newton-cholesky").fit(x, y, shares)
    target = (of_target or features)(evidence, evidence.target)
    return np.asarray(classifier.decision_function(target[evidence.suspects]))


def pair_scores(features: Features, by_weights: bool, evidence: Evidence) -> Floats:
    """The same, where the shadow pairs that are most like the audited one count most."""
    return learnt_scores(evidence, features, evidence.examples(), likeness(evidence, by_weights))
