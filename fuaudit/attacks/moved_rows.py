"""For models with weights of their own for each item: a server sees how far those moved."""

import numpy as np

from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.calibrated import pair_surprises
from fuaudit.attacks.calibration import calibrate
from fuaudit.attacks.evidence import Attack, Evidence, Models, Pair
from fuaudit.attacks.learning import learnt_scores, likeness, weighed


def row_changes(models: Models, rows: Rows) -> list[Floats]:
    return [models.learner.row_changes(models.before, after, rows) for after in models.afters]


def _features(evidence: Evidence, pair: Pair) -> Floats:
    calibration = calibrate(evidence, pair)
    moved = map(calibration.surprise, pair.measures[row_changes].T.astype(np.float64))
    return weighed(calibration.context, *moved, *pair_surprises(calibration))


MOVED_ROWS = Attack(
    "moved-rows",
    "deletion",
    "The calibrated pair, and how far the record's own weights moved",
    lambda own: learnt_scores(own, _features, weights=likeness(own, by_weights=True)),
    "white-box",
    ("shadows", "own rows"),
    (row_changes,),
)
