"""Drawing unseen records like the forget set, so that a skewed client does not look like a leak."""

import numpy as np

from fuaudit.arrays import Array, Rows, by_group

TOLERATED_MISMATCH = 0.02


def draw_alike(
    candidates: Rows, forget: Rows, strata: Rows, most: int, rng: np.random.Generator
) -> Rows:
    """As many candidates as can be had, up to about `most`, in the forget set's mix of strata."""
    names, wanted = np.unique(strata[forget], return_counts=True)
    groups = by_group(candidates, strata[candidates])
    supply = [groups.get(name, candidates[:0]) for name in names]
    available = np.array([len(rows) for rows in supply])
    # The tolerance keeps one scarce stratum from shrinking all the others.
    multiples = np.geomspace(max(1, most / len(forget)), 1 / len(forget), 400)
    options = [np.minimum(available, np.round(k * wanted)).astype(int) for k in multiples]
    gaps = np.array([_distance(counts, wanted) for counts in options])
    unavoidable = wanted[available == 0].sum() / len(forget)
    counts = options[np.argmax(gaps <= max(unavoidable + TOLERATED_MISMATCH, gaps.min()))]
    drawn = [rng.permutation(rows)[:count] for rows, count in zip(supply, counts, strict=True)]
    return np.sort(np.concatenate(drawn))


def mismatch(rows: Rows, forget: Rows, strata: Rows) -> float:
    """The share of records that would have to change stratum for the two mixes to agree."""
    first, second = (np.bincount(strata[r], minlength=strata.max() + 1) for r in (rows, forget))
    return _distance(first, second)


def _distance(counts: Array, wanted: Array) -> float:
    if not counts.any():
        return 1.0
    return float(np.abs(counts / counts.sum() - wanted / wanted.sum()).sum() / 2)
