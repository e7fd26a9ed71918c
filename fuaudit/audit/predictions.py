"""What one model says of some records, and what many references say on average."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp

from fuaudit.arrays import Floats, Rows


def margins(logits: Floats, labels: Rows) -> Floats:
    """The true logit minus the log-sum-exp of the others, for logits `[..., records, classes]`.

    Unlike a probability, it still ranks records about which the model is almost certain.
    """
    others = logits.astype(np.float64)
    records = np.arange(len(labels))
    true = others[..., records, labels]
    others[..., records, labels] = -np.inf
    with np.errstate(invalid="ignore"):  # Overflow gives NaN, which the callers look for.
        return np.asarray(true - logsumexp(others, axis=-1))


@dataclass(frozen=True)
class Predictions:
    margins: Floats
    """The score: higher for a record that the model fits, and on about the scale of log-odds."""
    utility: Floats
    """At most 1. Its mean is the accuracy, or what the model has in place of that."""
    logits: Floats
    """`[records, classes]`. It has no columns unless the model is a classifier."""
    perturbed: list[Floats] = field(default_factory=list)
    """The margins on each record's perturbed copies."""
    served: dict[str, "Predictions"] = field(default_factory=dict)
    """What an attacker can restore of all this, by the defense on outputs."""

    @classmethod
    def from_logits(cls, logits: ArrayLike, labels: Rows) -> Self:
        logits = np.asarray(logits)
        return cls(margins(logits, labels), (logits.argmax(1) == labels).astype(np.float32), logits)

    @classmethod
    def from_scores(cls, scores: ArrayLike, utility: ArrayLike) -> Self:
        scores = np.asarray(scores).astype(np.float64)
        no_logits = np.empty((len(scores), 0), np.float32)
        return cls(scores, np.asarray(utility).astype(np.float32), no_logits)

    @cached_property
    def signals(self) -> Floats:
        """`[signals, records]`: the margins, then their rise to each perturbed copy."""
        return np.array([self.margins, *(copy - self.margins for copy in self.perturbed)])

    @cached_property
    def losses(self) -> Floats:
        return np.asarray(np.logaddexp(0, -self.margins))

    @property
    def features(self) -> Floats:
        """All that the model shows of each record."""
        return self.logits if self.logits.size else self.margins[:, None]


class ReferenceMean(NamedTuple):
    """For each record, over the references that did not train on it."""

    counts: Floats
    signals: Floats
    squares: Floats
    """The margins' summed squares about their mean."""
    probability: Floats


@dataclass(frozen=True)
class References:
    signals: list[Floats]
    """For each reference, its `Predictions.signals`, with NaN where it trained on the record."""

    def __len__(self) -> int:
        return len(self.signals)

    def __add__(self, later: "References") -> "References":
        return References(self.signals + later.signals)

    def margins(self, rows: Rows) -> Floats:
        return np.array([signals[0, rows] for signals in self.signals])

    def mean(self, without: Sequence[int] = ()) -> ReferenceMean:
        """From totals, so that it takes no longer with more references."""
        counts, squares, probability, *sums = self._total - sum(map(self._terms, without))
        divisor = np.maximum(counts, 1)
        spread = np.maximum(squares - sums[0] ** 2 / divisor, 0) * (counts > 1)
        means = np.array(sums) / divisor
        return ReferenceMean(counts, means, spread, probability / divisor * (counts > 0))

    @cached_property
    def _total(self) -> Floats:
        return np.asarray(sum(map(self._terms, range(len(self)))))

    def _terms(self, at: int) -> Floats:
        signals = self.signals[at].astype(np.float64)
        terms = np.vstack([np.ones(signals.shape[1]), signals[0] ** 2, expit(signals[0]), signals])
        return np.where(np.isnan(signals[0]), 0, terms)
