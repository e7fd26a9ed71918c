"""What a classifier says about each record."""

import numpy as np
from scipy.special import logsumexp

from fuaudit.arrays import Floats, Rows


def margins(logits: Floats, labels: Rows) -> Floats:
    """The true logit minus the log-sum-exp of the others, for logits `[..., records, classes]`.

    Unlike a probability, it still ranks records about which the model is almost certain.
    """
    others = logits.astype(np.float64)
    records = np.arange(len(labels))
    true = others[..., records, labels]
    others[..., records, labels] = -np.inf
    with np.errstate(invalid="ignore"):  # Overflow gives NaN, which the callers look for.
        return np.asarray(true - logsumexp(others, axis=-1))
