"""What an attacker holds of a score table. It never says which of the suspects were forgotten."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fuaudit.arrays import Floats, Mask, Rows
from fuaudit.audit.predictions import ReferenceMean, References
from fuaudit.audit.table import Online, Pair, Signal

UNSEEN_EXAMPLES = 1500


@dataclass(frozen=True)
class Evidence:
    labels: Rows
    components: Floats
    suspects: Rows
    retained: Rows
    """Records that the attacker knows to be retained, by the target and by every shadow."""
    target: Pair
    shadows: list[Pair]
    references: References
    online: list[Online]
    seed: int

    def reference_mean(self, pair: Pair) -> ReferenceMean:
        """With very few shadows, every other one may have seen a record."""
        mean = self.references.mean(pair.references)
        fallback = pair.after.signals[: len(mean.signals)]
        return mean._replace(signals=np.where(mean.counts, mean.signals, fallback))

    def examples(self, negatives: Rows | None = None) -> Iterator[tuple[Pair, Rows, Mask]]:
        """For each shadow pair: records to learn from, and which of them it deleted."""
        for pair in self.shadows:
            others = pair.unseen if negatives is None else negatives
            rows = np.concatenate([pair.deleted, others[: max(UNSEEN_EXAMPLES, len(pair.deleted))]])
            yield pair, rows, np.arange(len(rows)) < len(pair.deleted)

    def examples_by_model(self) -> list[tuple[Pair, Rows, Mask]]:
        """The same, but a before model that is in several pairs counts once."""
        first = {example[0].references[0]: example for example in reversed([*self.examples()])}
        return [first[at] for at in sorted(first)]


Question = Literal["residual", "deletion", "baseline", "retained", "training"]
Need = Literal[
    "shadows",
    "online",
    "online-unlearned",
    "retained",
    "history",
    "server",
    "logits",
    "gradients",
    "record weights",
]


@dataclass(frozen=True)
class Attack:
    """`residual` sees the after model, `deletion` both, and `baseline` the before model. They tell
    forgotten records from unseen ones. `retained` sees both and tells forgotten from retained ones.
    `training` attacks the federation itself, and says nothing of the unlearning."""

    name: str
    question: Question
    summary: str
    score: Callable[[Evidence], Floats]
    """One score per suspect. Higher means "was in the forget set"."""
    access: Literal["black-box", "white-box"] = "black-box"
    needs: tuple[Need, ...] = ("shadows",)
    signals: tuple[Signal, ...] = ()
    baseline: "Attack | None" = None
    """For scores that are probabilities: the same classifier, given the before model alone."""

    def run(self, evidence: Evidence) -> Floats:
        """The scores by position in the sample, with NaN for a record that is no suspect."""
        scores = np.full(len(evidence.labels), np.nan)
        scores[evidence.suspects] = self.score(evidence)
        return scores
