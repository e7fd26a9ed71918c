"""A likelihood ratio per record, for the pair and for each model alone.

A record's margins count only as far as they differ from those of shadows that never saw it. A
logistic regression, fitted on the shadow pairs, weighs those z-scores by how hard the record is.
"""

from functools import partial

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.calibration import Calibration, calibrate
from fuaudit.audit.attacks.evidence import Attack, Evidence
from fuaudit.audit.attacks.learning import learnt_scores, pair_scores, weighed
from fuaudit.audit.predictions import Predictions
from fuaudit.audit.table import Pair


def pair_z_scores(calibration: Calibration) -> list[Floats]:
    before, after = calibration.pair.before.margins, calibration.pair.after.margins
    given = [(before, None), (after, None), (before, after), (after, before)]
    return [
        *(calibration.z_score(*margins) for margins in given),
        *calibration.perturbed_z_scores(calibration.pair.before),
        *calibration.perturbed_z_scores(calibration.pair.after),
    ]


def _alone(calibration: Calibration, model: Predictions) -> Floats:
    z_scores = calibration.z_score(model.margins), *calibration.perturbed_z_scores(model)
    return weighed(calibration.context, *z_scores)


def _before(evidence: Evidence, pair: Pair) -> Floats:
    return _alone(calibrate(evidence, pair), pair.before)


def _after(evidence: Evidence, pair: Pair) -> Floats:
    return _alone(calibrate(evidence, pair), pair.after)


def _both(evidence: Evidence, pair: Pair) -> Floats:
    calibration = calibrate(evidence, pair)
    return weighed(calibration.context, *pair_z_scores(calibration))


CALIBRATED_PAIR = Attack(
    "calibrated-pair",
    "deletion",
    "Both models' margins against each record's reference mean",
    partial(pair_scores, _both, False),
)
# It learns from shadows that do hold their records. Shadows that unlearned them well would teach
# it nothing, and it would then miss a real after model that failed.
CALIBRATED_AFTER = Attack(
    "calibrated-after",
    "residual",
    "The after model's margin against each record's reference mean",
    lambda evidence: learnt_scores(evidence, _before, evidence.examples_by_model(), None, _after),
)
CALIBRATED_BEFORE = Attack(
    "calibrated-before",
    "baseline",
    "The before model's margin against each record's reference mean",
    lambda evidence: learnt_scores(evidence, _before, evidence.examples_by_model()),
)
