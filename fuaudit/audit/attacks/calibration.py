"""Judging each record against what models that never saw it make of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.attacks.evidence import Evidence
from fuaudit.audit.predictions import Predictions
from fuaudit.audit.table import Pair

KNOTS = (0.03, 0.1, 0.25, 0.5)
RECORDS_PER_TERM = 10
SPREAD_PRIOR = 4


@dataclass(frozen=True)
class Calibration:
    """Fitted on records whose status the attacker knows, so it needs no suspect's membership."""

    pair: Pair
    known: Rows
    curve: Floats
    """A basis for smooth functions of a record's reference mean, `[records, terms]`."""
    spread: Floats
    """The log of how much the references disagree on a record."""
    classes: Floats
    weights: Floats
    rises: Sequence[Floats] = ()
    """The references' mean rise from a record's margin to each of its perturbed copies'."""

    @cached_property
    def context(self) -> Floats:
        return np.column_stack([self.curve, self.spread])

    @cached_property
    def _level(self) -> "_Regression":
        return _Regression(np.hstack([self.curve, self.classes]), self.known, self.weights)

    @cached_property
    def _scale(self) -> "_Regression":
        return _Regression(self.context, self.known, self.weights)

    def z_score(self, margins: Floats, given: Floats | None = None) -> Floats:
        """How far each margin lies above its prediction, in standard deviations.

        With the other model's margins as `given`, whatever the two share drops out.
        """
        level = self._level
        if given is not None:
            design = np.hstack([level.design, given[:, None] * self.curve[:, :2]])
            level = _Regression(design, self.known, self.weights)
        residuals = margins - level.fitted(margins)
        size = np.abs(residuals)
        floor = 0.1 * size[self.known].mean() + 1e-6 * margins.std() + 1e-12
        log_scale = self._scale.fitted(np.log(size + floor))
        return np.asarray(
            residuals / np.exp(log_scale.clip(np.log(floor), np.log(size.max() + floor)))
        )

    def perturbed_z_scores(self, model: Predictions) -> list[Floats]:
        rises = zip(model.signals[1:], self.rises, strict=False)
        return [self.z_score(rise, mean) for rise, mean in rises]


class _Regression:
    def __init__(self, design: Floats, rows: Rows, weights: Floats) -> None:
        self.design, self.rows = design, rows
        self.weighted = design[rows].T * weights[rows]
        self.inverse = np.linalg.pinv(self.weighted @ design[rows], rcond=1e-12, hermitian=True)

    def fitted(self, values: Floats) -> Floats:
        return np.asarray(self.design @ (self.inverse @ (self.weighted @ values[self.rows])))


def calibrate(evidence: Evidence, pair: Pair) -> Calibration:
    references = evidence.reference_mean(pair)
    mean, *rises = references.signals
    squares, freedom = references.squares, np.maximum(references.counts - 1, 0)
    pooled = squares.sum() / max(freedom.sum(), 1) + 1e-12
    spread = np.log((squares + SPREAD_PRIOR * pooled) / (freedom + SPREAD_PRIOR) / pooled) / 2
    return replace(around(mean, pair.unseen, evidence.labels, pair), spread=spread, rises=rises)


def around(mean: Floats, known: Rows, labels: Rows, pair: Pair) -> Calibration:
    level = (mean - mean[known].mean()) / (mean[known].std() + 1e-12)
    knots = np.quantile(level[known], KNOTS)
    curve = np.column_stack([np.ones(len(level)), level, np.maximum(level[:, None] - knots, 0)])
    names, sizes = np.unique(labels[known], return_counts=True)
    classes = (labels[:, None] == names[sizes >= RECORDS_PER_TERM]).astype(float)
    return Calibration(pair, known, curve, 0 * level, classes, expit(-mean / 2) + 0.05)
