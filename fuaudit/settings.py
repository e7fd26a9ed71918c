"""What a user can set: the data, the model, the training recipe, the audit and the limits."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from fuaudit.schema import Options

FORMAT = 1
MOST_SHADOWS = 4096
MOST_WORKERS = 256
STRICT = {
    "influence": 0.25,
    "residual_auc": 0.55,
    "residual_tpr": 0.05,
    "deletion_auc": 0.65,
    "deletion_tpr": 0.1,
    "accuracy_drop": 0.02,
}

Names = Annotated[
    list[str], BeforeValidator(lambda v: [*filter(None, v.split(","))] if isinstance(v, str) else v)
]


def _joined(numbers: Any) -> Any:
    numbers = numbers.tolist() if hasattr(numbers, "tolist") else numbers
    return ",".join(map(_joined, numbers)) if isinstance(numbers, list | tuple) else str(numbers)


def _not_one(shadows: int) -> int:
    if shadows == 1:
        raise ValueError("one shadow has nothing to be compared with: give 0, or 2 or more")
    return shadows


def _seconds(duration: Any) -> Any:
    if not isinstance(duration, str):
        return duration
    match = re.fullmatch(
        r"(?:([\d.]+)h)?(?:([\d.]+)m(?:in)?)?(?:([\d.]+)s?)?", duration.lower()[:40]
    )
    if not match:
        raise ValueError("write it like 90s, 10m or 1h30m")
    return sum(
        float(part or 0) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True)
    )


def _workers(workers: Any) -> Any:
    if re.fullmatch(r"ray(://\S+)?", str(workers)):
        return workers
    if not re.fullmatch(r"[0-9]{1,3}", str(workers)) or not 0 < int(workers) <= MOST_WORKERS:
        raise ValueError(f"give 1 to {MOST_WORKERS}, ray or ray://ADDRESS")
    return int(workers)


class DataOptions(Options):
    source: str = "mnist"
    label: str | None = None
    drop: Names = Field(default_factory=list)
    forget: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = (
        Field(default_factory=list)
    )
    shadow: str | None = None
    retain: str | None = None
    holdout: str | None = None
    candidates: str | None = None
    group: str | None = None
    classes: Names = Field(default_factory=list)
    columns: str | None = None
    normalize: Annotated[str, BeforeValidator(_joined)] | None = None
    transform: str | None = None


class ModelOptions(Options):
    name: str | None = None
    activation: str | None = None
    weights_key: str | None = None
    init: str | None = None


class TrainingOptions(Options):
    clients: PositiveInt | None = Field(default=None, le=10_000)
    rounds: PositiveInt = Field(default=20, le=100_000)
    partition: str = "iid"
    train_size: PositiveInt | None = None
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: float | None = Field(default=None, gt=0)
    momentum: float = Field(default=0, ge=0, lt=1)
    weight_decay: float = Field(default=0, ge=0)
    epochs: PositiveInt = Field(default=2, le=100_000)
    batch_size: PositiveInt = 32
    label_smoothing: float = Field(default=0, ge=0, lt=1)
    dropout: float = Field(default=0, ge=0, lt=1)
    update_noise: float = Field(default=0, ge=0, le=1000)
    epsilon: float | None = Field(default=None, gt=0, le=1000)
    privacy_unit: Literal["record", "client"] = "record"
    clip: float = Field(default=1, gt=0)
    participation: float = Field(default=1, gt=0, le=1)
    scheme: str = "fedavg"
    history: Literal["none", "globals", "updates"] = "updates"
    trainer: str | None = None
    seed: int = 0


class AuditOptions(Options):
    threat: Literal["white-box", "black-box", "after-only"] = "white-box"
    shadows: Annotated[int, Field(ge=0, le=MOST_SHADOWS), AfterValidator(_not_one)] | None = None
    exposed: NonNegativeInt = 0
    attacks: Names | None = None
    unlearner: str | None = None
    defense: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = (
        Field(default_factory=list)
    )
    preset: Literal["default", "strict"] = "default"
    baseline: str | None = None
    reference: str | None = Field(default=None, max_length=200)
    deployment: str | None = Field(default=None, max_length=200)
    gate: bool = True
    budget: Annotated[float, Field(gt=0), BeforeValidator(_seconds)] | None = None
    """In seconds."""
    cache: bool = True
    workers: Annotated[int | str, BeforeValidator(_workers)] | None = None
    seed: int = 0


class Limits(Options):
    influence: float = Field(default=0.5, ge=0)
    residual_auc: float = Field(default=0.6, ge=0.5, le=1)
    residual_tpr: float | None = Field(default=None, ge=0, le=1)
    deletion_auc: float = Field(default=0.75, ge=0.5, le=1)
    deletion_tpr: float = Field(default=0.25, ge=0, le=1)
    reconstructed: NonNegativeInt = 0
    accuracy_drop: float = Field(default=0.05, ge=0, le=1)

    def tightened(self, preset: str) -> "Limits":
        own = STRICT if preset == "strict" else {}
        current = {name: getattr(self, name) for name in own}
        return self.under(
            {k: v if current[k] is None else min(v, current[k]) for k, v in own.items()}
        )


class Settings(Options):
    format: int = FORMAT
    data: DataOptions = DataOptions()
    model: ModelOptions = ModelOptions()
    training: TrainingOptions = TrainingOptions()
    audit: AuditOptions = AuditOptions()
    limits: Limits = Limits()
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each unlearner's settings, by its name."""

    def for_external_pairs(self) -> set[str]:
        """Those that were given and that a run, which has its own data and model, cannot use."""
        names = {"shadow", "retain", "holdout", "candidates", "classes", "columns", "normalize"}
        names |= {"transform", "activation", "init", "trainer"}
        return names & {*self.data.given(), *self.model.given(), *self.training.given()}
