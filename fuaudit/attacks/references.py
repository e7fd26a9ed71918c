"""What shadow models make of records that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from fuaudit.arrays import Floats, Rows


@dataclass(frozen=True)
class Usual:
    """Per record, over the references that did not train on it."""

    counts: Floats
    views: Floats
    """Their mean, as `[views, records]`."""
    squares: Floats
    """The margins' summed squares about their mean."""
    probability: Floats


@dataclass(frozen=True)
class References:
    views: Sequence[Floats]
    """For each model, `[views, records]`, with NaN where it trained on the record."""

    def __len__(self) -> int:
        return len(self.views)

    def margins(self, rows: Rows) -> Floats:
        return np.array([own[0, rows] for own in self.views])

    def usual(self, without: Sequence[int] = ()) -> Usual:
        """From totals, so that it takes no longer with more references."""
        counts, squares, probability, *sums = self._total - sum(map(self._terms, without))
        divisor = np.maximum(counts, 1)
        spread = np.maximum(squares - sums[0] ** 2 / divisor, 0) * (counts > 1)
        return Usual(counts, np.array(sums) / divisor, spread, probability / divisor * (counts > 0))

    @cached_property
    def _total(self) -> Floats:
        return np.asarray(sum(map(self._terms, range(len(self)))))

    def _terms(self, at: int) -> Floats:
        views = self.views[at].astype(np.float64)
        terms = np.vstack([np.ones(views.shape[1]), views[0] ** 2, expit(views[0]), views])
        return np.where(np.isnan(views[0]), 0, terms)
