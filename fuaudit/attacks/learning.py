"""Learning from shadow pairs how to weigh a record's measures."""

from collections.abc import Callable

import numpy as np
from sklearn.linear_model import LogisticRegression

from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.evidence import Evidence, Pair

# A model that overshoots far past any shadow must not send the regression astray.
LARGEST_SURPRISE = 12
LIKENESS_SCALE = 0.8
LEAST_WEIGHT = 0.02

Features = Callable[[Evidence, Pair], Floats]


def weighed(context: Floats, *surprises: Floats) -> Floats:
    """Features in which each surprise counts according to the record's `context`."""
    clipped = np.clip(surprises, -LARGEST_SURPRISE, LARGEST_SURPRISE)
    return np.hstack([context, *(surprise[:, None] * context for surprise in clipped)])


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
    learn_from: Features,
    apply_to: Features | None = None,
    weights: Floats | None = None,
    negatives: Rows | None = None,
) -> Floats:
    """Log-odds of having been deleted, by a logistic regression on the shadow pairs."""
    weights = np.ones(len(evidence.shadows)) if weights is None else weights
    examples = []
    for (pair, rows, deleted), weight in zip(evidence.examples(negatives), weights, strict=True):
        if weight > 0:
            if learn_from not in pair.examples:
                pair.examples[learn_from] = learn_from(evidence, pair)[rows]
            examples.append((pair.examples[learn_from], deleted, np.full(len(rows), weight)))
    x, y, shares = map(np.concatenate, zip(*examples, strict=True))
    classifier = LogisticRegression(C=0.1, solver="newton-cholesky").fit(x, y, shares)
    target = (apply_to or learn_from)(evidence, evidence.target)
    return np.asarray(classifier.decision_function(target[evidence.suspects]))


def once_per_model(evidence: Evidence) -> Floats:
    """Weights under which a before model that is in several pairs counts once."""
    first = {id(pair.before): at for at, pair in reversed(list(enumerate(evidence.shadows)))}
    return np.isin(np.arange(len(evidence.shadows)), list(first.values())).astype(float)
