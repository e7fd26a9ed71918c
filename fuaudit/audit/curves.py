"""What a report draws of an attack's scores. Its size does not grow with the records."""

import numpy as np
from sklearn.metrics import roc_curve

from fuaudit.arrays import Floats
from fuaudit.audit.result import Curve

POINTS, BINS = 40, 30


def curve_of(forget: Floats, holdout: Floats) -> Curve | None:
    scores = np.concatenate([forget, holdout])
    if not np.isfinite(scores).all():
        return None
    alarms, found, _ = roc_curve(
        np.arange(len(scores)) < len(forget), scores, drop_intermediate=False
    )
    rates = np.geomspace(1 / len(holdout), 1, POINTS)
    low, high = np.quantile(scores, [0.005, 0.995])
    edges = np.linspace(low, max(high, low + 1e-3), BINS + 1)
    shares = [
        np.histogram(side.clip(edges[0], edges[-1]), edges)[0] / len(side)
        for side in (forget, holdout)
    ]
    return Curve(
        false_positives=_short(rates),
        true_positives=_short(found[np.searchsorted(alarms, rates * (1 + 1e-9), "right") - 1]),
        edges=_short(edges),
        forget=_short(shares[0]),
        holdout=_short(shares[1]),
    )


def _short(values: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
