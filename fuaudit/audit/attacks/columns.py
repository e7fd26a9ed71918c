"""Attribute inference, where columns were deleted: true values suit a model better than others'."""

import numpy as np

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.evidence import Attack, Evidence


def _fits(evidence: Evidence) -> Floats:
    """`[suspects, before and after]`: the lead over values of the same class, by their spread."""
    margins = evidence.target.signals["swapped"][evidence.suspects, :, :-1]
    return np.asarray((margins[..., :1] - margins[..., 1:]).mean(2) / (margins.std(2) + 0.01))


VALUE_FIT = Attack(
    "value-fit", "residual", "How the values suit the after model", lambda e: _fits(e)[:, 1]
)
VALUE_FIT_PAIR = Attack(
    "value-fit-pair", "deletion", "How the values suit both models", lambda e: _fits(e).sum(1)
)
