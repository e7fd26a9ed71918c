"""Attacks on the change in the weights, alone and combined with the calibrated margins."""

from functools import partial

import numpy as np

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.calibrated import pair_z_scores
from fuaudit.audit.attacks.calibration import calibrate
from fuaudit.audit.attacks.evidence import Attack, Evidence
from fuaudit.audit.attacks.learning import pair_scores, weighed
from fuaudit.audit.table import Pair

MEASURES = ("cosine", "flattened cosine", "row space")
"""Those of the signal `weight change`, for each layer in turn."""


def _features(kinds: tuple[str, ...], with_margins: bool, evidence: Evidence, pair: Pair) -> Floats:
    calibration = calibrate(evidence, pair)
    measures = pair.signals["weight change"]
    chosen = measures[:, np.resize(np.isin(MEASURES, kinds), measures.shape[1])]
    # These are many, so they get a coarser view of how hard the record is.
    parts = [weighed(calibration.context[:, [0, 1, 4]], *map(calibration.z_score, chosen.T))]
    if with_margins:
        parts.append(weighed(calibration.context, *pair_z_scores(calibration)))
    return np.hstack(parts)


def _attack(name: str, summary: str, kinds: tuple[str, ...], with_margins: bool = False) -> Attack:
    score = partial(pair_scores, partial(_features, kinds, with_margins), True)
    return Attack(
        name, "deletion", summary, score, "white-box", ("shadows", "gradients"), ("weight change",)
    )


GRADIENT_ALIGNMENT = _attack(
    "gradient-alignment", "The cosine of a record's gradient with the weight change", MEASURES[:2]
)
ROW_SPACE = _attack(
    "row-space", "How near a record lies to the row space of the weight change", MEASURES[2:]
)
COMBINED_PAIR = _attack(
    "combined-pair", "The calibrated pair, gradient alignment and row space in one", MEASURES, True
)


def _moved_rows(evidence: Evidence, pair: Pair) -> Floats:
    calibration = calibrate(evidence, pair)
    moved = map(calibration.z_score, pair.signals["record weights"].T.astype(np.float64))
    return weighed(calibration.context, *moved, *pair_z_scores(calibration))


MOVED_ROWS = Attack(
    "moved-rows",
    "deletion",
    "The calibrated pair, and how far the record's own weights moved",
    partial(pair_scores, _moved_rows, True),
    "white-box",
    ("shadows", "record weights"),
    ("record weights",),
)
