"""What the checks make of a score table. The policy reads nothing else, and no limit goes in."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fuaudit.audit.context import Context
from fuaudit.audit.intervals import Estimate
from fuaudit.audit.result import AttackResult, RecordScores

UNDEFINED = Estimate.undefined()


class SideTest(NamedTuple):
    """A test for records that remain, though their average hides it."""

    p_value: float = 1
    effect: float = 0
    effect_before: float = 0
    """The before model's, which sets the scale."""


NOT_RUN = SideTest()


@dataclass(frozen=True)
class Reading:
    """One estimate for one check."""

    estimate: Estimate = UNDEFINED
    records: int = 0
    """The size of the sample that bounds the interval's width."""
    flag: str = ""
    """A reason code, for what the measurement itself ran into."""
    detail: str = ""
    judged_by: str = ""
    """For a deleted class, which of its three measures this is."""
    by_margins: Estimate = UNDEFINED
    """The influence again, without the perturbed copies."""
    spread: SideTest = NOT_RUN
    relearning: SideTest = NOT_RUN
    combined_p_value: float = 1
    """Fisher's combination of the records' own p-values, which holds for any number of them."""


class HoldoutFit(NamedTuple):
    """The after model's loss on the holdout, against the best of the other models'."""

    gain: float
    standard_error: float
    other_loss: float
    before_auc: Estimate
    after_auc: Estimate
    """Of the margins, for retained against holdout records."""


class Resemblance(NamedTuple):
    """The utility on records that were trained on, or on ones that were not."""

    before: float
    shadows: float
    standard_error: float


@dataclass(frozen=True)
class Diagnostics:
    """The figures behind the controls. None is one that does not apply."""

    independent: tuple[int, int] | None = None
    """The groups in the forget set and in the holdout."""
    mismatch: float | None = None
    null_aucs: tuple[Estimate, Estimate] | None = None
    """From the inputs alone, and from the attack on a shadow that saw neither set."""
    holdout_fit: HoldoutFit | None = None
    resemblance: list[Resemblance] | None = None
    """Empty without shadows."""
    has_trace: bool | None = None
    is_cut_short: bool = False


@dataclass(frozen=True)
class Estimates:
    readings: dict[str, list[Reading]]
    """By check. The worst of a check's readings decides it."""
    context: Context
    diagnostics: Diagnostics = Diagnostics()
    attacks: list[AttackResult] = field(default_factory=list)
    distance: float = 1
    """The weights' change over their size."""
    analysis: str = "final"
    growth: list[Estimate] | None = None
    """How much AUC each attack behind the checks gained from the later half of the shadows."""
    findings: dict[str, Any] = field(default_factory=dict)
    """The fields of the result that no verdict rests on."""
    scores: dict[str, RecordScores] = field(default_factory=dict)
