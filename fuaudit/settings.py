"""The settings as they are validated, with the limits. `options.py` declares their fields."""

from typing import Any

from pydantic import Field, NonNegativeInt

from fuaudit.options import (
    PREPROCESSING,
    SETS,
    AuditFields,
    DataFields,
    ModelFields,
    ProbeFields,
    TrainingFields,
)
from fuaudit.schema import Options

FORMAT = 1
STRICT = {
    "influence": 0.25,
    "residual_auc": 0.55,
    "residual_tpr": 0.05,
    "deletion_auc": 0.65,
    "deletion_tpr": 0.1,
    "accuracy_drop": 0.02,
}


class DataOptions(Options, DataFields): ...


class ModelOptions(Options, ModelFields): ...


class TrainingOptions(Options, TrainingFields): ...


class AuditOptions(Options, AuditFields): ...


class ProbeOptions(Options, ProbeFields):
    @property
    def plants(self) -> bool:
        return self.mode == "trap" or self.trap is not None


class Limits(Options):
    influence: float = Field(default=0.5, ge=0)
    residual_auc: float = Field(default=0.6, ge=0.5, le=1)
    residual_tpr: float | None = Field(default=None, ge=0, le=1)
    deletion_auc: float = Field(default=0.75, ge=0.5, le=1)
    deletion_tpr: float = Field(default=0.25, ge=0, le=1)
    reconstructed: NonNegativeInt = 0
    accuracy_drop: float = Field(default=0.05, ge=0, le=1)

    def tightened(self, preset: str) -> "Limits":
        strict = STRICT if preset == "strict" else {}
        tighter = {
            k: v for k, v in strict.items() if getattr(self, k) is None or v < getattr(self, k)
        }
        return self.under(tighter)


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
        names = {*SETS, "candidates", *PREPROCESSING, "init", "trainer"} - {"weights_key"}
        return names & {*self.data.given(), *self.model.given(), *self.training.given()}
