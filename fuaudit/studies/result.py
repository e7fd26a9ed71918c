"""The results of `compare`, `verifi` and `defend`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fuaudit import __version__
from fuaudit.audit.result import Check, Figure, Input, Verdict
from fuaudit.schema import Result, Versioned


class MethodResult(Result):
    name: str
    status: Literal["done", "skipped", "failed"]
    reason: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    verdict: Verdict | None = None
    """The worst over the seeds."""
    checks: dict[str, Check] = Field(default_factory=dict)
    """The mean value over the seeds, in an interval that spans all of theirs."""
    figures: dict[str, Figure] = Field(default_factory=dict)
    """Means over the seeds, with Student's intervals."""


class CompareResult(Versioned):
    kind: Literal["compare"] = "compare"
    data: str
    model: str
    forgotten: int
    seeds: list[int]
    threat: str
    methods: list[MethodResult]
    inputs: dict[str, Input]
    version: str = __version__


class MarkerReading(Result):
    accuracy: float
    loss: float
    loss_variance: float
    strength: float
    """How much of the mark shows: 1 in the marked model, and 0 in one that never met the client."""


class VerifiResult(Versioned):
    kind: Literal["verifi"] = "verifi"
    method: str
    marker: str
    markers: int
    finding: Literal["removed", "remains", "inconclusive"]
    reason: str
    marked: MarkerReading
    retrained: MarkerReading
    unlearned: list[MarkerReading]
    """Straight after unlearning, then after each round of checking."""
    left_alone: list[MarkerReading]
    """The same, had the client simply left."""
    test_accuracy: dict[str, float]
    version: str = __version__


class Trial(Result):
    defenses: list[str]
    verdict: Verdict | None = None
    checks: dict[str, Check] = Field(default_factory=dict)
    test_accuracy: float | None = None
    reason: str | None = None
    """Why it could not be tried."""


def unsettled(trials: Sequence[Trial], confirmed: Trial | None) -> list[Trial]:
    """Those that no audit has failed. A confirmation takes the place of its trial."""
    latest = {tuple(trial.defenses): trial for trial in [*trials, *filter(None, [confirmed])]}
    return [trial for trial in latest.values() if trial.verdict not in (None, Verdict.FAIL)]


class DefendResult(Versioned):
    kind: Literal["defend"] = "defend"
    summary: str
    next_steps: list[str]
    recommended: Trial | None
    """As confirmed, on the half of the records and with the seeds that the search did not use."""
    least_leaky: Trial | None
    """Where none meets the limits: the best within that on accuracy, confirmed in the same way."""
    trials: list[Trial]
    """The search. The first has no defense."""
    checkpoint: Path | None
    threat: str
    seed: int
    inputs: dict[str, Input]
    version: str = __version__

    @property
    def verdict(self) -> Verdict:
        """A fail only if every setting that could be judged was shown to be beyond a limit."""
        if self.recommended:
            return Verdict.PASS
        return Verdict.INCONCLUSIVE if unsettled(self.trials, self.least_leaky) else Verdict.FAIL

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code


class OneByOneAttack(Result):
    name: str
    pair_auc: Figure
    single_auc: Figure
    """Of the same classifier on the before model's sorted posterior."""
    deg_count: float
    deg_rate: float


class OneByOneResult(Versioned):
    data: str
    model: str
    train_size: int
    pairs: int
    attacks: list[OneByOneAttack]
