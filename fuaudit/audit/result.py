"""The result of an audit. Its JSON holds no record's contents or id."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, InstanceOf, model_validator

from fuaudit import __version__
from fuaudit.arrays import Floats, Rows
from fuaudit.schema import Result, Versioned


class Verdict(StrEnum):
    """From best to worst."""

    SKIPPED = "skipped"
    PASS = "pass"
    INCONCLUSIVE = "inconclusive"
    FAIL = "fail"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)

    @property
    def exit_code(self) -> int:
        return {Verdict.PASS: 0, Verdict.FAIL: 1}.get(self, 3)


class Check(Result):
    value: float | None = None
    low: float | None = None
    high: float | None = None
    limit: float
    verdict: Verdict
    reason: str
    code: str | None = None
    """The row of the decision table that gave the verdict."""


class AttackResult(Result):
    name: str
    question: str
    access: str
    auc: float | None
    auc_low: float | None
    auc_high: float | None
    tpr_at_1pct_fpr: float | None
    tpr_at_01pct_fpr: float | None
    deg_count: float | None = None
    deg_rate: float | None = None


class Figure(Result):
    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, estimate: Iterable[float]) -> Self:
        value, low, high = (number if math.isfinite(number) else None for number in estimate)
        return cls(value=value, low=low, high=high)


class Inference(Result):
    """Where an attacker who ranks the candidates would put the true one: 1 is found out."""

    rank: int
    candidates: int


class Exposure(Result):
    """The chance that an unseen record would stand out as much as this forgotten one."""

    row: int | None
    residual_p: float
    deletion_p: float | None


class Control(Result):
    holds: bool
    detail: str


class Accuracies(Result):
    forget: float | None
    retain: float | None
    test: float | None


class ShadowModels(Result):
    trained: int
    cached: int = 0


class Input(Result):
    sha256: str


@dataclass(frozen=True)
class RecordScores:
    """Higher means "was in the forget set". A score outside the threat is None."""

    rows: Rows
    residual: Floats
    deletion: Floats | None


class Curve(Result):
    """An attack's ROC curve, and the share of each set's scores between `edges`."""

    false_positives: list[float]
    true_positives: list[float]
    edges: list[float]
    forget: list[float]
    holdout: list[float]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        is_binned = len(self.edges) - 1 == len(self.forget) == len(self.holdout) > 0
        if not is_binned or not len(self.false_positives) == len(self.true_positives) > 0:
            raise ValueError("its lists do not fit one another")
        return self


class Record(Result):
    date: str
    reference: str | None
    deployment: str | None
    method: str
    files: dict[str, str]
    command: str
    versions: dict[str, str]


class AuditResult(Versioned):
    kind: Literal["attack"] = "attack"
    verdict: Verdict
    summary: str
    next_steps: list[str]
    checks: dict[str, Check]
    controls: dict[str, Control]
    attacks: list[AttackResult]
    attacks_not_run: dict[str, str]
    attacks_not_asked: list[str] = Field(default_factory=list)
    pair_gain: Figure | None = None
    """The deletion attack's AUC, less that from the before model alone."""
    retained_exposure: Figure | None = None
    """The rise in the AUC with which the loss tells retained records from unseen ones."""
    deleted_class: Inference | None = None
    departed_client: Inference | None = None
    exposed: list[Exposure] = Field(default_factory=list)
    accuracy: dict[str, Accuracies]
    measure: str = "accuracy"
    """What `accuracy` and `accuracy_drop` measure."""
    columns: list[str] = Field(default_factory=list)
    """Those that were deleted, where clients own columns and no record left."""
    records: dict[str, int]
    shadow_models: ShadowModels
    inputs: dict[str, Input]
    defenses: list[str] = Field(default_factory=list)
    assumptions: list[str]
    threat: str
    seed: int
    version: str = __version__
    policy: int | None = None
    """The version of the decision table."""
    record: Record | None = None
    curves: dict[str, Curve] = Field(default_factory=dict)
    scores: dict[str, InstanceOf[RecordScores]] = Field(
        default_factory=dict, exclude=True, repr=False
    )
    """Of the `forget` set and the `holdout`."""
    gate: bool = Field(default=True, exclude=True)

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code if self.gate else 0

    def assert_passed(self) -> None:
        """For a test. Only a pass will do, whatever `gate` says."""
        __tracebackhide__ = True
        if self.verdict != Verdict.PASS:
            unmet = [
                f"{name}: {check.verdict}. {check.reason}"
                for name, check in self.checks.items()
                if check.verdict.severity > Verdict.PASS.severity
            ]
            raise AssertionError("\n".join([f"{self.verdict.upper()}. {self.summary}", *unmet]))
