"""The pair attack, calibrated per record, and its single-model forms.

A record's margins count only as far as they differ from those of shadows that never saw it. A
logistic regression, fitted on the shadow pairs, weighs those surprises by how hard the record is.
"""

from collections.abc import Callable

import numpy as np
from sklearn.linear_model import LogisticRegression

from fuaudit.arrays import Floats
from fuaudit.attacks.calibration import Calibration, calibrate
from fuaudit.attacks.evidence import Attack, Evidence

# A model that overshoots far past any shadow must not send the regression astray.
LARGEST_SURPRISE = 12

Features = Callable[[Calibration], Floats]


def _weighed(calibration: Calibration, *surprises: Floats) -> Floats:
    context = np.column_stack([calibration.curve, calibration.spread])
    clipped = np.clip(surprises, -LARGEST_SURPRISE, LARGEST_SURPRISE)
    return np.hstack([context, *(surprise[:, None] * context for surprise in clipped)])


def _before(calibration: Calibration) -> Floats:
    return _weighed(calibration, calibration.surprise(calibration.pair.before.margins))


def _after(calibration: Calibration) -> Floats:
    return _weighed(calibration, calibration.surprise(calibration.pair.after.margins))


def _both(calibration: Calibration) -> Floats:
    before, after = calibration.pair.before.margins, calibration.pair.after.margins
    views = [(before, None), (after, None), (before, after), (after, before)]
    return _weighed(calibration, *(calibration.surprise(*view) for view in views))


def _score(evidence: Evidence, learn_from: Features, apply_to: Features) -> Floats:
    examples = [
        (learn_from(calibrate(evidence, pair))[rows], deleted)
        for pair, rows, deleted in evidence.examples()
    ]
    x, y = map(np.concatenate, zip(*examples, strict=True))
    classifier = LogisticRegression(solver="newton-cholesky").fit(x, y)
    target = apply_to(calibrate(evidence, evidence.target))
    return np.asarray(classifier.decision_function(target[evidence.suspects]))


CALIBRATED_PAIR = Attack(
    "calibrated-pair",
    "deletion",
    "Both models' margins against each record's usual margin",
    lambda evidence: _score(evidence, _both, _both),
)
# It learns from shadows that do hold their records. Shadows that unlearned them well would teach
# it nothing, and it would then miss a real after model that failed.
CALIBRATED_AFTER = Attack(
    "calibrated-after",
    "residual",
    "The after model's margin against each record's usual margin",
    lambda evidence: _score(evidence, _before, _after),
)
CALIBRATED_BEFORE = Attack(
    "calibrated-before",
    "baseline",
    "The before model's margin against each record's usual margin",
    lambda evidence: _score(evidence, _before, _before),
)
