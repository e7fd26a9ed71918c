"""What an attacker holds. It never says which of the suspects were forgotten."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fuaudit.arrays import Floats, Mask, Rows
from fuaudit.models.scores import margins


@dataclass(frozen=True)
class Outputs:
    """One model's logits on every record of the audit."""

    logits: Floats
    labels: Rows

    @cached_property
    def margins(self) -> Floats:
        return margins(self.logits, self.labels)

    @cached_property
    def correct(self) -> Mask:
        return np.asarray(self.logits.argmax(1) == self.labels)


@dataclass(frozen=True)
class Pair:
    before: Outputs
    after: Outputs
    unseen: Rows
    """The attacker's own records that neither model trained on."""
    deleted: Rows
    """For a shadow pair, the attacker's own records that it trained on and then unlearned."""
    others: list[int]
    """The references that have no part in this pair."""


@dataclass(frozen=True)
class Evidence:
    """Rows here are positions among the records of the audit."""

    labels: Rows
    suspects: Rows
    target: Pair
    shadows: list[Pair]
    references: Floats
    """Margins `[models, records]` of shadow models, NaN where a model trained on the record."""
    seed: int

    def examples(self) -> Iterator[tuple[Pair, Rows, Mask]]:
        """For each shadow pair: records to learn from, and which of them it deleted."""
        for pair in self.shadows:
            rows = np.concatenate([pair.deleted, pair.unseen])
            yield pair, rows, np.arange(len(rows)) < len(pair.deleted)


Question = Literal["residual", "deletion", "baseline"]


@dataclass(frozen=True)
class Attack:
    name: str
    question: Question
    """`residual` sees the after model, `deletion` both, and `baseline` the before model."""
    summary: str
    score: Callable[[Evidence], Floats]
    """One score per suspect. Higher means "was in the forget set"."""
    access: str = "black-box"
    baseline: "Attack | None" = None
    """For scores that are probabilities: the same classifier, given the before model alone."""
