"""What an attacker holds. It never says which of the suspects were forgotten."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from fuaudit.arrays import Floats, Mask, Rows
from fuaudit.attacks.alignment import aligned
from fuaudit.attacks.references import References, Usual
from fuaudit.models.state import State
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.learner import Learner, Offer
from fuaudit.simulation.federated.history import History

UNSEEN_EXAMPLES = 1500


@dataclass(frozen=True)
class Outputs:
    """One model's `Predictions` on every record of the audit."""

    margins: Floats
    utility: Floats
    logits: Floats
    twins: Sequence[Floats] = ()
    """Its margins on each record's twins."""
    served: Mapping[str, "Outputs"] = field(default_factory=dict)
    """What an attacker restores of all this, by the defense on outputs."""

    @cached_property
    def views(self) -> Floats:
        """The margins, then their rise to each twin, as `[views, records]`."""
        return np.array([self.margins, *(twin - self.margins for twin in self.twins)])

    @cached_property
    def losses(self) -> Floats:
        return np.asarray(np.logaddexp(0, -self.margins))


@dataclass(frozen=True)
class Models:
    """A pair's weights, for as long as they are in memory. Rows here are the engine's."""

    learner: Learner
    before: State
    afters: Sequence[State]
    """Several share the work on one before model."""
    history: History | None
    public: Rows
    """Records of the attacker's own, to estimate statistics from."""
    seed: int

    @property
    def engine(self) -> Engine:
        return self.learner.network

    @cached_property
    def plain(self) -> "Models":
        """With ordinary weights in place of computed ones."""
        if "gradients" not in self.learner.offers or self.engine.plain is self.engine:
            return self
        before, *afters = map(self.engine.architecture.plain_state, [self.before, *self.afters])
        return replace(self, learner=self.engine.plain, before=before, afters=afters, history=None)

    @cached_property
    def comparable_afters(self) -> list[State]:
        if "gradients" not in self.learner.offers:
            return [*self.afters]
        return [aligned(self.engine.module, self.before, after) for after in self.afters]


Probe = Callable[[Models, Rows], Sequence[Floats]]
"""Measures records on each pair, as `[records, measures]`, beyond what the logits say."""


@dataclass(frozen=True)
class Pair:
    before: Outputs
    after: Outputs
    unseen: Rows
    """The attacker's own records that neither model trained on."""
    deleted: Rows
    """For a shadow pair, the attacker's own records that it trained on and then unlearned."""
    parts: tuple[int, ...] = ()
    """The references that have a part in this pair, and so cannot calibrate it."""
    rival: int | None = None
    """Which of the case's rivals made a shadow pair. None where two jobs' models were paired."""
    distance: float = 1
    """The weights' change over their size. Only a white-box attack may use it."""
    measures: Mapping[Probe, Floats] = field(default_factory=dict)
    examples: dict[object, Floats] = field(default_factory=dict, init=False)
    """The features that attacks have learnt from, kept for the next model that they attack."""

    def served(self, defense: str) -> "Pair":
        return replace(self, before=self.before.served[defense], after=self.after.served[defense])


@dataclass(frozen=True)
class Online:
    """Margins `[models, rows]` of shadows that each trained on half of these suspects."""

    rows: Rows
    trained: Mask
    before: Floats
    after: Floats
    """Once each has unlearned its half. Empty unless an attack asked for it."""


@dataclass(frozen=True)
class Server:
    """A simulated federation, as its server sees it: not who holds which record."""

    models: Models
    rows: Rows
    """The engine's row for each position in the audit."""
    send: Callable[[State, int], list[State]]
    """A global model and a round's number, to the clients' local models."""


@dataclass(frozen=True)
class Evidence:
    """Rows here are positions among the records of the audit."""

    labels: Rows
    suspects: Rows
    target: Pair
    shadows: list[Pair]
    references: References
    seed: int
    inputs: Floats
    """A few numbers that summarise each record's input."""
    kept: Rows
    """Records that the attacker knows to be retained, by the target and by every shadow."""
    online: Online | None = None
    server: Server | None = None

    def usual(self, pair: Pair) -> Usual:
        """With very few shadows, every other one may have seen a record."""
        own = self.references.usual(pair.parts)
        return replace(
            own, views=np.where(own.counts, own.views, pair.after.views[: len(own.views)])
        )

    def examples(self, negatives: Rows | None = None) -> Iterator[tuple[Pair, Rows, Mask]]:
        """For each shadow pair: records to learn from, and which of them it deleted."""
        for pair in self.shadows:
            others = pair.unseen if negatives is None else negatives
            rows = np.concatenate([pair.deleted, others[: max(UNSEEN_EXAMPLES, len(pair.deleted))]])
            yield pair, rows, np.arange(len(rows)) < len(pair.deleted)


Question = Literal["residual", "deletion", "baseline", "retained", "training"]
Need = Literal["shadows", "online", "online-unlearned", "retained", "history", "server"] | Offer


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
    probes: tuple[Probe, ...] = ()
    baseline: "Attack | None" = None
    """For scores that are probabilities: the same classifier, given the before model alone."""
