"""Judging each record against what models that never saw it make of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.evidence import Evidence, Outputs, Pair

KNOTS = (0.03, 0.1, 0.25, 0.5)
RECORDS_PER_TERM = 10
SPREAD_PRIOR = 4


@dataclass(frozen=True)
class Calibration:
    """Fitted on records whose status the attacker knows, so it needs no suspect's membership."""

    pair: Pair
    known: Rows
    curve: Floats
    """A basis for smooth functions of a record's usual margin, `[records, terms]`."""
    spread: Floats
    """The log of how much the references disagree on a record."""
    classes: Floats
    weights: Floats
    rises: Sequence[Floats] = ()
    """The usual rise from a record's margin to each of its twins'."""

    @cached_property
    def context(self) -> Floats:
        return np.column_stack([self.curve, self.spread])

    @cached_property
    def _level(self) -> "_Regression":
        return _Regression(np.hstack([self.curve, self.classes]), self.known, self.weights)

    @cached_property
    def _scale(self) -> "_Regression":
        return _Regression(self.context, self.known, self.weights)

    def surprise(self, margins: Floats, given: Floats | None = None) -> Floats:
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
        return np.asarray(
            residuals
            / np.exp(
                np.clip(
                    self._scale.fitted(np.log(size + floor)),
                    np.log(floor),
                    np.log(size.max() + floor),
                )
            )
        )

    def twin_surprises(self, model: Outputs) -> list[Floats]:
        rises = zip(model.views[1:], self.rises, strict=False)
        return [self.surprise(own, usual) for own, usual in rises]


class _Regression:
    def __init__(self, design: Floats, rows: Rows, weights: Floats) -> None:
        self.design, self.rows = design, rows
        self.weighted = design[rows].T * weights[rows]
        self.inverse = np.linalg.pinv(self.weighted @ design[rows], rcond=1e-12, hermitian=True)

    def fitted(self, values: Floats) -> Floats:
        return np.asarray(self.design @ (self.inverse @ (self.weighted @ values[self.rows])))


def calibrate(evidence: Evidence, pair: Pair) -> Calibration:
    own = evidence.usual(pair)
    usual, *rises = own.views
    squares, freedom = own.squares, np.maximum(own.counts - 1, 0)
    pooled = squares.sum() / max(freedom.sum(), 1) + 1e-12
    spread = np.log((squares + SPREAD_PRIOR * pooled) / (freedom + SPREAD_PRIOR) / pooled) / 2
    return replace(around(usual, pair.unseen, evidence.labels, pair), spread=spread, rises=rises)


def around(usual: Floats, known: Rows, labels: Rows, pair: Pair) -> Calibration:
    level = (usual - usual[known].mean()) / (usual[known].std() + 1e-12)
    knots = np.quantile(level[known], KNOTS)
    curve = np.column_stack([np.ones(len(level)), level, np.maximum(level[:, None] - knots, 0)])
    names, sizes = np.unique(labels[known], return_counts=True)
    classes = (labels[:, None] == names[sizes >= RECORDS_PER_TERM]).astype(float)
    return Calibration(pair, known, curve, 0 * level, classes, expit(-usual / 2) + 0.05)
