"""Scores that need no shadows: the loss, and the modified entropy of Song and Mittal 2021."""

import numpy as np
from scipy.special import log_softmax

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.attacks.evidence import Attack, Evidence


def modified_entropy(logits: Floats, labels: Rows) -> Floats:
    """0 for a confident right answer, and unbounded for a confident wrong one."""
    logs = log_softmax(logits.astype(np.float64), axis=1)
    chances, records = np.exp(logs), np.arange(len(labels))
    terms = chances * np.log1p(-np.minimum(chances, 1 - 1e-16))
    terms[records, labels] = -np.expm1(logs[records, labels]) * logs[records, labels]
    return np.asarray(-terms.sum(1))


def _entropy(evidence: Evidence) -> Floats:
    rows = evidence.suspects
    return -modified_entropy(evidence.target.after.logits[rows], evidence.labels[rows])


LOSS = Attack(
    "loss",
    "residual",
    "A threshold on the after model's loss",
    # The margin ranks records as the loss does, and does not round to 0.
    lambda evidence: evidence.target.after.margins[evidence.suspects],
    needs=(),
)
ENTROPY = Attack(
    "entropy", "residual", "A threshold on its modified entropy", _entropy, needs=("logits",)
)
