"""Offline RMIA (Zarifzadeh et al. 2024): the share of the population that a record outdoes."""

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.evidence import Attack, Evidence
from fuaudit.audit.predictions import Predictions
from fuaudit.audit.table import Pair

GAMMA = 1.0


def _ratios(evidence: Evidence, pair: Pair, model: Predictions, a: float) -> Floats:
    """A record's probability over its prior. `a` stands in for references that saw the record."""
    unseen = evidence.reference_mean(pair).probability
    return np.asarray(expit(model.margins) / (((1 + a) * unseen + 1 - a) / 2 + 1e-12))


def _score(evidence: Evidence) -> Floats:
    shadow, rows, members = next(evidence.examples())

    def strength(a: float) -> float:
        return float(roc_auc_score(members, _ratios(evidence, shadow, shadow.before, a)[rows]))

    target = evidence.target
    ratios = _ratios(evidence, target, target.after, max(np.linspace(0, 1, 11), key=strength))
    population = np.sort(ratios[target.unseen])
    return np.searchsorted(GAMMA * population, ratios[evidence.suspects]) / len(population)


RMIA = Attack("rmia", "residual", "RMIA: likelihood ratios against a population", _score)
