"""Quantile regression (Bertran et al. 2023), which needs no shadows.

On unseen records alone, it learns how high a model's margin usually gets for an input.
"""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.attacks.evidence import Attack, Evidence

LEVEL = 0.9


def quantile_of(values: Floats, inputs: Floats, labels: Rows, known: Rows, level: float) -> Floats:
    features = np.column_stack([inputs, labels])
    regressor = HistGradientBoostingRegressor(
        loss="quantile", quantile=level, max_depth=4, early_stopping=False, random_state=0
    )
    return np.asarray(regressor.fit(features[known], values[known]).predict(features))


def _excess(evidence: Evidence, values: Floats) -> Floats:
    quantile = quantile_of(
        values, evidence.components, evidence.labels, evidence.target.unseen, LEVEL
    )
    return (values - quantile)[evidence.suspects]


QUANTILE = Attack(
    "quantile",
    "residual",
    "The after model's margin above a learnt quantile",
    lambda evidence: _excess(evidence, evidence.target.after.margins),
    needs=(),
)
QUANTILE_PAIR = Attack(
    "quantile-pair",
    "deletion",
    "The fall in margin above a learnt quantile",
    lambda evidence: _excess(
        evidence, evidence.target.before.margins - evidence.target.after.margins
    ),
    needs=(),
)
