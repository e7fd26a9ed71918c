"""Which of the training records left: deleted records against retained ones.

Every shadow trained on the retained records, so there is no reference mean to calibrate with. The
before model's own margin says how hard a record is.
"""

from collections.abc import Callable
from functools import partial

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.calibration import around
from fuaudit.audit.attacks.evidence import Attack, Evidence
from fuaudit.audit.attacks.learning import learnt_scores, likeness, weighed
from fuaudit.audit.table import Pair


def _features(with_weights: bool, evidence: Evidence, pair: Pair) -> Floats:
    calibration = around(pair.before.margins, evidence.retained, evidence.labels, pair)
    measures = [pair.after.margins, *(pair.signals["weight change"].T if with_weights else [])]
    return weighed(calibration.context[:, [0, 1, 4]], *map(calibration.z_score, measures))


def _scorer(with_weights: bool) -> Callable[[Evidence], Floats]:
    features = partial(_features, with_weights)
    return lambda evidence: learnt_scores(
        evidence, features, evidence.examples(evidence.retained), likeness(evidence, with_weights)
    )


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
    ("weight change",),
)
