"""`fuaudit.toml`: the data, the model, the training recipe and the limits."""

from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from fuaudit.errors import InputError, reading
from fuaudit.files import write_whole
from fuaudit.schema import Options

SETTINGS_FILE = "fuaudit.toml"
FORMAT = 1
MOST_SHADOWS = 4096

Names = Annotated[list[str], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]


class DataOptions(Options):
    source: str = "mnist"
    label: str | None = None
    drop: Names = Field(default_factory=list)


class ModelOptions(Options):
    name: str = "mlp"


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
    seed: int = 0


class AuditOptions(Options):
    threat: Literal["white-box", "black-box", "after-only"] = "white-box"
    shadows: int | None = Field(default=None, ge=2, le=MOST_SHADOWS)
    attacks: Names | None = None
    unlearner: str | None = None
    gate: bool = True
    seed: int = 0


class Limits(Options):
    influence: float = Field(default=0.5, ge=0)
    residual_auc: float = Field(default=0.6, ge=0.5, le=1)
    deletion_auc: float = Field(default=0.75, ge=0.5, le=1)
    deletion_tpr: float = Field(default=0.25, ge=0, le=1)
    reconstructed: NonNegativeInt = 0
    accuracy_drop: float = Field(default=0.05, ge=0, le=1)


class Settings(Options):
    format: int = FORMAT
    data: DataOptions = DataOptions()
    model: ModelOptions = ModelOptions()
    training: TrainingOptions = TrainingOptions()
    audit: AuditOptions = AuditOptions()
    limits: Limits = Limits()


def read_settings(path: Path) -> Settings:
    values = _document(path).unwrap()
    if values.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path}: has format {values['format']}, and this fuaudit reads {FORMAT}. Upgrade it."
        )
    return Settings.parse(values, path)


def settings_in(folder: Path) -> Settings:
    path = folder / SETTINGS_FILE
    return read_settings(path) if path.exists() else Settings()


def refuse_loosening(settings: Settings, path: Path) -> None:
    """A file that was merely found may have come from whoever made the checkpoints."""
    faults = [
        f"loosens the limit of {name}"
        for name, default in Limits()
        if getattr(settings.limits, name) > default
    ]
    if settings.audit.threat != AuditOptions().threat:
        faults.append("weakens the threat")
    if not settings.audit.gate:
        faults.append("switches the gate off")
    if faults:
        raise InputError(
            f"{path}: {' and '.join(faults)}, which a file that was merely found may not do. "
            f"If you trust it, pass it as --config {path}."
        )


def write_settings(path: Path, sections: dict[str, dict[str, Any]]) -> None:
    """Update the file, keeping the user's other settings and comments."""
    document = _document(path) if path.exists() else tomlkit.document()
    document["format"] = FORMAT
    for name, values in sections.items():
        table = document.setdefault(name, tomlkit.table())
        for key, value in values.items():
            if value is not None and value != []:
                table[key if key in table or name == "limits" else key.replace("_", "-")] = value
    write_whole(path, tomlkit.dumps(document))


def _document(path: Path) -> tomlkit.TOMLDocument:
    with reading(path, "a TOML file", "Correct it."):
        return tomlkit.parse(path.read_text(encoding="utf-8-sig"))
