"""A likelihood ratio per record, for the pair and for each model alone.

A record's margins count only as far as they differ from those of shadows that never saw it. A
logistic regression, fitted on the shadow pairs, weighs those surprises by how hard the record is.
"""

from fuaudit.arrays import Floats
from fuaudit.attacks.calibration import Calibration, calibrate
from fuaudit.attacks.evidence import Attack, Evidence, Outputs, Pair
from fuaudit.attacks.learning import learnt_scores, likeness, once_per_model, weighed


def pair_surprises(calibration: Calibration) -> list[Floats]:
    before, after = calibration.pair.before.margins, calibration.pair.after.margins
    views = [(before, None), (after, None), (before, after), (after, before)]
    twins = [*map(calibration.twin_surprises, (calibration.pair.before, calibration.pair.after))]
    return [*(calibration.surprise(*view) for view in views), *twins[0], *twins[1]]


def _alone(calibration: Calibration, model: Outputs) -> Floats:
    surprises = calibration.surprise(model.margins), *calibration.twin_surprises(model)
    return weighed(calibration.context, *surprises)


def _before(evidence: Evidence, pair: Pair) -> Floats:
    return _alone(calibrate(evidence, pair), pair.before)


def _after(evidence: Evidence, pair: Pair) -> Floats:
    return _alone(calibrate(evidence, pair), pair.after)


def _both(evidence: Evidence, pair: Pair) -> Floats:
    calibration = calibrate(evidence, pair)
    return weighed(calibration.context, *pair_surprises(calibration))


CALIBRATED_PAIR = Attack(
    "calibrated-pair",
    "deletion",
    "Both models' margins against each record's usual margin",
    lambda evidence: learnt_scores(evidence, _both, weights=likeness(evidence, by_weights=False)),
)
# It learns from shadows that do hold their records. Shadows that unlearned them well would teach
# it nothing, and it would then miss a real after model that failed.
CALIBRATED_AFTER = Attack(
    "calibrated-after",
    "residual",
    "The after model's margin against each record's usual margin",
    lambda evidence: learnt_scores(evidence, _before, _after, once_per_model(evidence)),
)
CALIBRATED_BEFORE = Attack(
    "calibrated-before",
    "baseline",
    "The before model's margin against each record's usual margin",
    lambda evidence: learnt_scores(evidence, _before, weights=once_per_model(evidence)),
)
