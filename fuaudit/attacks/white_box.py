"""Attacks on the change in the weights, alone and combined with the calibrated margins."""

from functools import partial

import numpy as np

from fuaudit.arrays import Floats
from fuaudit.attacks.calibrated import pair_surprises
from fuaudit.attacks.calibration import calibrate
from fuaudit.attacks.evidence import Attack, Evidence, Pair
from fuaudit.attacks.learning import learnt_scores, likeness, weighed
from fuaudit.attacks.weight_change import MEASURES, weight_change


def _features(kinds: tuple[str, ...], with_margins: bool, evidence: Evidence, pair: Pair) -> Floats:
    calibration = calibrate(evidence, pair)
    measures = pair.measures[weight_change]
    own = measures[:, np.resize(np.isin(MEASURES, kinds), measures.shape[1])]
    # These are many, so they get a coarser view of how hard the record is.
    parts = [weighed(calibration.context[:, [0, 1, 4]], *map(calibration.surprise, own.T))]
    if with_margins:
        parts.append(weighed(calibration.context, *pair_surprises(calibration)))
    return np.hstack(parts)


def _attack(name: str, summary: str, kinds: tuple[str, ...], with_margins: bool = False) -> Attack:
    features = partial(_features, kinds, with_margins)

    def score(evidence: Evidence) -> Floats:
        return learnt_scores(evidence, features, weights=likeness(evidence, by_weights=True))

    return Attack(
        name, "deletion", summary, score, "white-box", ("shadows", "gradients"), (weight_change,)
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
