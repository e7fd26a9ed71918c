"""Estimates with 95% intervals. They cover the choice of records, not another training run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import bdtr, betainc

from fuaudit.arrays import Floats, Rows

Z = 1.959964
TAIL = 0.025


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def undefined(cls) -> "Estimate":
        return cls.exactly(math.nan)

    @classmethod
    def exactly(cls, value: float) -> "Estimate":
        return cls(value, value, value)


def mean(values: Sequence[float]) -> Estimate:
    """With Student's interval, which one value does not have."""
    centre = float(np.mean(values))
    error = stats.sem(values) if len(values) > 1 else math.nan
    low, high = stats.t.interval(1 - 2 * TAIL, len(values) - 1)
    return Estimate(centre, float(centre + low * error), float(centre + high * error))


def _share_below(scores: Floats, others: Floats) -> Floats:
    others = np.sort(others)
    ranks = np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")
    return np.asarray(ranks / (2 * len(others)))


def auc(positives: Floats, negatives: Floats) -> Estimate:
    """The wider of DeLong's interval and Newcombe's, which keeps its width when few records
    are perfectly separated."""
    if not (np.isfinite(positives).all() and np.isfinite(negatives).all()):
        return Estimate.undefined()
    wins, losses = _share_below(positives, negatives), _share_below(negatives, positives)
    value, n, m = float(wins.mean()), len(wins), len(losses)
    delong = Z * math.sqrt(wins.var() / max(n - 1, 1) + losses.var() / max(m - 1, 1))

    def outside(area: float) -> float:
        pairs = 1 + ((n + m) / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area))
        return (value - area) ** 2 - Z**2 * area * (1 - area) * pairs / (n * m)

    inner = min(max(value, 1e-13), 1 - 1e-13)
    low, high = (
        brentq(outside, end, inner) if outside(end) > 0 > outside(inner) else end
        for end in (0.0, 1.0)
    )
    return Estimate(value, max(0, min(low, value - delong)), min(1, max(high, value + delong)))


def auc_gain(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> Estimate:
    """One score's AUC minus another's on the same records, with DeLong's interval."""
    wins = _share_below(*first) - _share_below(*second)
    losses = _share_below(*first[::-1]) - _share_below(*second[::-1])
    margin = Z * math.sqrt(wins.var() / len(wins) + losses.var() / len(losses))
    return Estimate(float(wins.mean()), float(wins.mean() - margin), float(wins.mean() + margin))


def design_effect(parts: Sequence[Floats], groups: Sequence[Rows]) -> float:
    """By how much the variance grows because records of one group score alike."""
    products, pairs, sizes = 0.0, 0.0, []
    for values, members in zip(parts, groups, strict=True):
        inverse = np.unique(members, return_inverse=True)[1]
        ranks = _share_below(values, values) - 0.5
        ranks, counts = ranks / (ranks.std() + 1e-12), np.bincount(inverse)
        products += np.square(np.bincount(inverse, ranks)).sum() - np.square(ranks).sum()
        pairs += float(counts @ (counts - 1))
        sizes.append(counts @ counts / max(len(values), 1))
    return float(1 + (max(sizes) - 1) * np.clip(products / pairs, 0, 1)) if pairs else 1.0


def for_groups(
    estimate: Estimate, parts: Sequence[Floats], groups: Sequence[Rows], bounds: tuple[float, float]
) -> Estimate:
    """The interval, widened for records that are not independent."""
    if not all(map(math.isfinite, estimate)):
        return estimate
    value, widening = estimate.value, math.sqrt(design_effect(parts, groups))
    low, high = (value + widening * (end - value) for end in estimate[1:])
    return Estimate(value, max(bounds[0], low), min(bounds[1], high))


def fewest_negatives(fpr: float) -> int:
    """With fewer, the true cut-off may well lie above them all, and `tpr` has no lower bound."""
    return math.ceil(math.log(TAIL) / math.log1p(-fpr))


def tpr(positives: Floats, negatives: Floats, fpr: float, rng: np.random.Generator) -> Estimate:
    """The share of positives above all but `fpr` of the negatives, with ties broken at random.

    The true cut-off lies below a binomial number of the negatives. The interval averages
    Clopper-Pearson bounds over that number, so it counts the doubt about the cut-off too.
    """
    scores = np.concatenate([positives, negatives])
    if not np.isfinite(scores).all():
        return Estimate.undefined()
    n, m = len(positives), len(negatives)
    is_positive = np.lexsort((rng.random(n + m), -scores)) < n
    # hits[j] positives rank above the j-th negative.
    hits = np.concatenate([[0], np.cumsum(is_positive)[~is_positive], [n]])
    chance = np.diff(bdtr(np.arange(m + 1), m, fpr), prepend=0)
    likely = np.flatnonzero(chance > 1e-9)

    def quantile(a: Floats, b: Floats, level: float) -> float:
        def short_of_level(rate: float) -> float:
            below = np.where(a == 0, 1, np.where(b == 0, 0, betainc(a, b, rate)))
            return float(chance[likely] @ below - level)

        if short_of_level(0) >= 0:
            return 0.0
        return 1.0 if short_of_level(1) <= 0 else float(brentq(short_of_level, 0, 1))

    value = float(hits[int(fpr * m) + 1] / n)
    low = quantile(hits[likely], n - hits[likely] + 1, TAIL)
    high = quantile(hits[likely + 1] + 1, n - hits[likely + 1], 1 - TAIL)
    return Estimate(value, min(low, value), max(high, value))


def paired_drop(before: Floats, after: Floats) -> Estimate:
    """The fall in a mean on the same records. For 0s and 1s it is Agresti and Min's interval."""
    if not len(before):
        return Estimate.undefined()
    falls = np.subtract(before, after, dtype=float)
    fall = float(falls.sum())
    total = len(before) + 2
    margin = Z * math.sqrt(falls @ falls + 1 - fall**2 / total) / total
    centre, value = fall / total, fall / len(before)
    return Estimate(value, min(value, centre - margin), max(value, centre + margin))


def fieller(
    top: float, bottom: float, top_variance: float, covariance: float, variance: float, z: float
) -> Estimate:
    """The ratio `top / bottom`. Its interval is unbounded unless `bottom` is clearly not 0."""
    a = bottom**2 - z**2 * variance
    b = top * bottom - z**2 * covariance
    c = top**2 - z**2 * top_variance
    if not a > 0 or math.isnan(b + c):
        return Estimate.undefined()
    root, value = math.sqrt(max(b**2 - a * c, 0)), top / bottom
    return Estimate(value, min(value, (b - root) / a), max(value, (b + root) / a))


def p_values(forget: Floats, holdout: Floats) -> Floats:
    """The chance that an unseen record scores as high as each forgotten one."""
    higher = len(holdout) - np.searchsorted(np.sort(holdout), forget)
    return np.asarray((1 + higher) / (1 + len(holdout)))
