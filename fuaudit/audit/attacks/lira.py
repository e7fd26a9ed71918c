"""LiRA (Carlini et al. 2022), and U-LiRA (Hayes et al. 2024), which unlearns its shadows first.

Each record's margin gets a Gaussian with and without the record. All records share a variance,
which is the stronger choice below about 64 shadows.
"""

import numpy as np

from fuaudit.arrays import Floats, Mask
from fuaudit.audit.attacks.evidence import Attack, Evidence


def _gaussian(margins: Floats) -> tuple[Floats, float]:
    """Each record's median, and the deviation within records. NaN margins are left out."""
    counts = np.sum(~np.isnan(margins), axis=0)
    centres = np.nanmedian(margins, axis=0)
    squares = np.nansum((margins - np.nanmean(margins, axis=0)) ** 2)
    return centres, float(np.sqrt(squares / (counts - 1).sum())) if squares else 1.0


def likelihood_ratio(target: Floats, shadows: Floats, trained: Mask) -> Floats:
    def log_density(side: Mask) -> Floats:
        centres, deviation = _gaussian(np.where(side, shadows, np.nan))
        return np.asarray(-(((target - centres) / deviation) ** 2) / 2 - np.log(deviation))

    return log_density(trained) - log_density(~trained)


def _online(evidence: Evidence, unlearned: bool) -> Floats:
    rows, scores = evidence.online[0].rows, np.full(len(evidence.labels), np.nan)
    shadows = np.vstack([half.after if unlearned else half.before for half in evidence.online])
    trained = np.vstack([half.trained for half in evidence.online])
    scores[rows] = likelihood_ratio(evidence.target.after.margins[rows], shadows, trained)
    return scores[evidence.suspects]


def _offline(evidence: Evidence) -> Floats:
    """The paper's one-sided test."""
    scores, rows = np.zeros(len(evidence.suspects)), evidence.suspects
    unseen = evidence.references.mean().counts[rows] > 0
    centres, deviation = _gaussian(evidence.references.margins(rows[unseen]))
    scores[unseen] = (evidence.target.after.margins[rows[unseen]] - centres) / deviation
    return scores


LIRA_OFFLINE = Attack("lira-offline", "residual", "LiRA, from shadows without the record", _offline)
LIRA_ONLINE = Attack(
    "lira-online",
    "residual",
    "LiRA, from shadows with and without the record",
    lambda evidence: _online(evidence, unlearned=False),
    needs=("shadows", "online"),
)
U_LIRA = Attack(
    "u-lira",
    "residual",
    "LiRA, from shadows that unlearned the record or never saw it",
    lambda evidence: _online(evidence, unlearned=True),
    needs=("shadows", "online", "online-unlearned"),
)
