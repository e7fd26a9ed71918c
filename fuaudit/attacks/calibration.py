"""Judging each record against what models that never saw it make of it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fuaudit.arrays import Floats
from fuaudit.attacks.evidence import Evidence, Pair

KNOTS = (0.03, 0.1, 0.25, 0.5)
RECORDS_PER_TERM = 10
SPREAD_PRIOR = 4


@dataclass(frozen=True)
class Calibration:
    """Fitted on the records that the pair is known not to have seen, so it needs no membership."""

    pair: Pair
    curve: Floats
    """A basis for smooth functions of a record's usual margin, `[records, terms]`."""
    spread: Floats
    """The log of how much the references disagree on a record."""
    classes: Floats
    weights: Floats

    def surprise(self, margins: Floats, given: Floats | None = None) -> Floats:
        """How far each margin lies above its prediction, in standard deviations.

        With the other model's margins as `given`, whatever the two share drops out.
        """
        terms = [self.curve, self.classes]
        if given is not None:
            terms.append(given[:, None] * self.curve[:, :2])
        residuals = margins - self._fitted(np.hstack(terms), margins)
        size = np.abs(residuals)
        floor = 0.1 * size[self.pair.unseen].mean() + 1e-6 * margins.std() + 1e-12
        usual = self._fitted(np.column_stack([self.curve, self.spread]), np.log(size + floor))
        return np.asarray(residuals / np.exp(usual))

    def _fitted(self, design: Floats, values: Floats) -> Floats:
        rows = self.pair.unseen
        root = np.sqrt(self.weights[rows])
        solution = np.linalg.lstsq(design[rows] * root[:, None], values[rows] * root, rcond=1e-8)
        return np.asarray(design @ solution[0])


def calibrate(evidence: Evidence, pair: Pair) -> Calibration:
    references = evidence.references[pair.others]
    counts = np.sum(~np.isnan(references), axis=0)
    # With very few shadows, every other one may have trained on a record.
    usual = np.where(counts, np.nansum(references, 0) / np.maximum(counts, 1), pair.after.margins)
    squares, freedom = np.nansum((references - usual) ** 2, axis=0), np.maximum(counts - 1, 0)
    pooled = squares.sum() / max(freedom.sum(), 1) + 1e-12
    spread = np.log((squares + SPREAD_PRIOR * pooled) / (freedom + SPREAD_PRIOR) / pooled) / 2

    own = usual[pair.unseen]
    level = (usual - own.mean()) / (own.std() + 1e-12)
    knots = np.quantile(level[pair.unseen], KNOTS)
    curve = np.column_stack([np.ones(len(level)), level, np.maximum(level[:, None] - knots, 0)])
    names, sizes = np.unique(evidence.labels[pair.unseen], return_counts=True)
    classes = evidence.labels[:, None] == names[sizes >= RECORDS_PER_TERM]
    return Calibration(pair, curve, spread, classes.astype(float), expit(-usual / 2) + 0.05)
