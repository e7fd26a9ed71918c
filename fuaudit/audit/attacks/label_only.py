"""Labels alone (after Choquette-Choo et al. 2021): a model that trained on a record keeps its
label under more noise."""

import numpy as np

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.evidence import Attack, Evidence
from fuaudit.audit.attacks.learning import learnt_scores
from fuaudit.audit.table import Pair


def _features(evidence: Evidence, pair: Pair) -> Floats:
    shares = pair.signals["stability"]
    fall = shares[:, ::2] - shares[:, 1::2]
    return np.hstack([shares, np.maximum(fall, 0), shares**2])


LABEL_ONLY = Attack(
    "label-only",
    "deletion",
    "How well each model keeps the label under noise",
    lambda evidence: learnt_scores(evidence, _features, evidence.examples()),
    needs=("shadows", "logits"),
    signals=("stability",),
)
