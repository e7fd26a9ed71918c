"""Which of the training records left: deleted records against retained ones.

Every shadow trained on the retained records, so there is no usual margin to calibrate with. The
before model's own margin says how hard a record is.
"""

from collections.abc import Callable
from functools import partial

from fuaudit.arrays import Floats
from fuaudit.attacks.calibration import around
from fuaudit.attacks.evidence import Attack, Evidence, Pair
from fuaudit.attacks.learning import learnt_scores, likeness, weighed
from fuaudit.attacks.weight_change import weight_change


def _features(with_weights: bool, evidence: Evidence, pair: Pair) -> Floats:
    calibration = around(pair.before.margins, evidence.kept, evidence.labels, pair)
    measures = [pair.after.margins, *(pair.measures[weight_change].T if with_weights else [])]
    return weighed(calibration.context[:, [0, 1, 4]], *map(calibration.surprise, measures))


def _scorer(with_weights: bool) -> Callable[[Evidence], Floats]:
    features = partial(_features, with_weights)
    return lambda own: learnt_scores(own, features, None, likeness(own, with_weights), own.kept)


RETAINED_BY_OUTPUTS = Attack(
    "retained-outputs",
    "retained",
    "Deleted against retained records, by the fall in their margins",
    _scorer(with_weights=False),
    needs=("shadows", "retained"),
)
RETAINED_BY_WEIGHTS = Attack(
    "retained-weights",
    "retained",
    "Deleted against retained records, by their margins and the weight change",
    _scorer(with_weights=True),
    "white-box",
    ("shadows", "retained", "gradients"),
    (weight_change,),
)
