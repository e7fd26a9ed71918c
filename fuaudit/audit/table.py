"""The score table: all that an audit judges, as plain arrays. It holds no weights and no inputs.

Every array has one entry for each record of the `Sample`, and `Rows` here are positions in it.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from fuaudit.arrays import Floats, Mask, Rows
from fuaudit.audit.context import Context
from fuaudit.audit.intervals import Estimate
from fuaudit.audit.predictions import Predictions, References

# With fewer shadows, some of a pair's records have no other shadow that never saw them.
FEWEST_TO_COVER = 4

Analysis = Literal["early", "planned", "final"]
Signal = Literal[
    "weight change", "stability", "record weights", "rounds", "ascent", "relearned", "swapped"
]
"""What is measured on a pair while its models are in memory. `scoring/` makes each."""


@dataclass(frozen=True)
class Sample:
    """The records that every model is scored on, and the sets that they are in."""

    row_in_file: Rows
    labels: Rows
    strata: Rows
    """Records are compared only within a stratum."""
    groups: Rows
    """Records are independent only across groups: one person's records, or copies of one."""
    clients: Rows
    components: Floats
    """The leading principal components of each input."""
    forget: Rows
    holdout: Rows
    """Unseen records, drawn in the forget set's mix of strata."""
    test: Rows
    """Unseen records of the classes that the model should keep, for its utility."""
    retained: Rows
    attacker_unseen: Rows
    """Unseen records that the attacker owns. Each shadow forget set is drawn from them."""
    attacker_retained: Rows
    """Retained records that the attacker knows of."""
    deleted_classes: Rows
    departed_client: int | None = None
    mismatch: float | None = None
    """The total variation distance between the forget set's and the holdout's mix of strata."""
    model_free_auc: Estimate = field(default_factory=Estimate.undefined)
    """How well the inputs alone tell those two sets apart."""

    @cached_property
    def suspects(self) -> Rows:
        """The records that an attack scores."""
        return np.sort(np.concatenate([self.forget, self.holdout, self.retained]))

    def split(self, values: Floats) -> tuple[Floats, Floats]:
        return values[self.forget], values[self.holdout]

    def half(self, which: int) -> Self:
        """Both halves keep the mix of classes, and a person's records stay together."""

        def halved(rows: Rows) -> Rows:
            names, first = np.unique(self.groups[rows], return_index=True)
            chosen = names[np.lexsort((rows[first], self.labels[rows[first]]))][which::2]
            return rows[np.isin(self.groups[rows], chosen)]

        return replace(
            self, forget=halved(self.forget), holdout=halved(self.holdout), test=halved(self.test)
        )


@dataclass(frozen=True)
class Pair:
    """A before and an after model: the audited ones, or two shadows."""

    before: Predictions
    after: Predictions
    unseen: Rows
    """The attacker's records that neither model trained on."""
    deleted: Rows
    """A shadow pair's forget set. The audited pair's is empty here, since attacks read this."""
    distance: float = 1
    """The weights' change over their size. Only a white-box attack may use it."""
    signals: dict[Signal, Floats] = field(default_factory=dict)
    """Each has the records along its first axis."""
    references: tuple[int, ...] = ()
    """Those that are models of this pair, and so cannot calibrate it. The before model is first."""
    variant: int | None = None
    """Which of the methods under comparison made a shadow pair. None serves them all."""

    @cached_property
    def features(self) -> dict[object, Floats]:
        """Those that attacks have learnt from, kept for the next model that they attack."""
        return {}

    def served(self, defense: str) -> Self:
        return replace(self, before=self.before.served[defense], after=self.after.served[defense])


class ClassScores(NamedTuple):
    """What one model knows of one deleted class."""

    margins: Floats
    """On that class's forgotten records."""
    separation: float
    """Cohen's d between the class and the others, under a new output layer."""


@dataclass(frozen=True)
class Online:
    """The margins on these suspects of a shadow that trained on half of them."""

    rows: Rows
    trained: Mask
    before: Floats
    after: Floats
    """Once it has unlearned its half. Empty unless an attack asked for it."""


@dataclass(frozen=True)
class Shadows:
    """All that is kept of some shadow models. It does not depend on the after model."""

    pairs: list[Pair] = field(default_factory=list)
    references: dict[str, References] = field(default_factory=dict)
    """By the defense on outputs, and under "" with none."""
    without_class: list[list[ClassScores]] = field(default_factory=list)
    """Of each shadow that never saw the deleted classes."""
    online: list[Online] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)
    """Why a variant could not unlearn a shadow."""
    trained: int = 0
    cached: int = 0

    @property
    def reference_count(self) -> int:
        return len(self.references.get("", ()))

    def __add__(self, later: "Shadows") -> "Shadows":
        offset = self.reference_count
        renumbered = [
            replace(pair, references=tuple(offset + at for at in pair.references))
            for pair in later.pairs
        ]
        references = {
            name: self.references.get(name, References([])) + more
            for name, more in later.references.items()
        }
        return Shadows(
            self.pairs + renumbered,
            self.references | references,
            self.without_class + later.without_class,
            self.online + later.online,
            self.failures | later.failures,
            self.trained + later.trained,
            self.cached + later.cached,
        )

    def first(self, count: int) -> Self:
        """As if only that many references had been trained."""
        kept = {name: References(every.signals[:count]) for name, every in self.references.items()}
        pairs = []
        for pair in (pair for pair in self.pairs if max(pair.references) < count):
            unseen = pair.unseen
            if count < FEWEST_TO_COVER:
                # The other shadow's forget set would have no reference, which would give it away.
                other = kept[""].signals[min(pair.references[0] ^ 1, count - 1)]
                unseen = unseen[~np.isnan(other[0, unseen])]
            pairs.append(replace(pair, unseen=unseen, references=pair.references[: count - 1]))
        return replace(self, pairs=pairs, references=kept)


@dataclass(frozen=True)
class Lineup:
    """The attacks to run, by name."""

    attacks: list[str]
    residual: str
    deletion: str | None
    """These two give the scores behind the checks."""
    not_run: dict[str, str] = field(default_factory=dict)
    not_asked: list[str] = field(default_factory=list)


class Rebuilt(NamedTuple):
    """How many forgotten records were reconstructed from the two models' weights."""

    records: int = 0
    flag: str = ""
    """The reason code, where the probes did not run or could not work."""
    cause: str = ""


@dataclass(frozen=True)
class ScoreTable:
    sample: Sample
    target: Pair
    lineup: Lineup
    context: Context
    rebuilt: Rebuilt
    retained_utility: list[float]
    """The before and the after model's, on retained records drawn at random, if any are known."""
    reference_utility: Floats
    """By record, what a loss of utility counts from: as a rule, the before model's."""
    shadows: Shadows = field(default_factory=Shadows)
    classes: list[list[ClassScores]] = field(default_factory=list)
    """The before and the after model's, where whole classes were deleted."""
    analysis: Analysis = "final"
    """Its place in the stopping rule. After any but the last, more shadows can be had."""
    is_cut_short: bool = False
    """Whether the time budget ran out before its shadows were done."""
