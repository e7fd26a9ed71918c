"""`fuaudit.toml`: the data, the model, the training recipe and the limits."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from fuaudit.data.readers import is_name
from fuaudit.data.requests import is_request, with_files_moved
from fuaudit.errors import InputError, reading
from fuaudit.files import write_whole
from fuaudit.schema import Options
from fuaudit.usercode import names_code, relocated, same_code

SETTINGS_FILE = "fuaudit.toml"
FORMAT = 1
MOST_SHADOWS = 4096

Names = Annotated[list[str], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]


def _joined(numbers: Any) -> Any:
    numbers = numbers.tolist() if hasattr(numbers, "tolist") else numbers
    return ",".join(map(_joined, numbers)) if isinstance(numbers, list | tuple) else str(numbers)


def _not_one(shadows: int) -> int:
    if shadows == 1:
        raise ValueError("one shadow has nothing to be compared with: give 0, or 2 or more")
    return shadows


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
    trainer: str | None = None
    seed: int = 0


class AuditOptions(Options):
    threat: Literal["white-box", "black-box", "after-only"] = "white-box"
    shadows: Annotated[int, Field(ge=0, le=MOST_SHADOWS), AfterValidator(_not_one)] | None = None
    exposed: NonNegativeInt = 0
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

    def for_foreign_pairs(self) -> set[str]:
        """Those that were given and that a run, which has its own data and model, cannot use."""
        names = {"shadow", "retain", "holdout", "candidates", "classes", "columns", "normalize"}
        names |= {"transform", "activation", "init", "trainer"}
        return names & {*self.data.given(), *self.model.given(), *self.training.given()}


def read_settings(path: Path) -> Settings:
    """Its paths, which are relative to the file, come back relative to the current folder."""
    values = _document(path).unwrap()
    if values.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path}: has format {values['format']}, and this fuaudit reads {FORMAT}. Upgrade it."
        )
    return with_paths(Settings.parse(values, path), within(path.parent))


def settings_in(folder: Path, named: Collection[object] = ()) -> Settings:
    """The file that lies in `folder`. It may name only code that the caller has `named` too."""
    path = folder / SETTINGS_FILE
    if not path.exists():
        return Settings()
    settings = read_settings(path)
    data, specs = settings.data, [settings.model.name, settings.training.trainer]
    specs += [data.source, *data.forget, data.shadow, data.retain, data.holdout, data.transform]
    specs.append(data.candidates)
    always = (data.transform, settings.training.trainer)
    for spec in filter(None, specs):
        if (names_code(spec) or spec in always) and not any(same_code(spec, own) for own in named):
            raise InputError(
                f"{path}: would run the code {spec}, which a file that was merely found may not "
                f"do. If you trust it, name that code yourself or pass --config {path}."
            )
    return settings


def with_paths(settings: Settings, move: Callable[[str], str]) -> Settings:
    """The same settings, with every path changed by `move`."""

    def moved(spec: Any) -> Any:
        if isinstance(spec, list):
            return [moved(own) for own in spec]
        if names_code(spec):
            return relocated(spec, move)
        if is_request(spec):
            return with_files_moved(spec, move)
        return spec if is_name(spec) else move(spec)

    def section(options: Options, *paths: str) -> Options:
        return options.under({k: moved(v) for k, v in options.given().items() if k in paths and v})

    model = section(settings.model, "init", *["name"] * names_code(settings.model.name))
    data = section(
        settings.data,
        "source",
        "forget",
        "shadow",
        "retain",
        "holdout",
        "candidates",
        "columns",
        "transform",
    )
    training = section(settings.training, "trainer")
    return settings.under({"data": data, "model": model, "training": training})


def within(folder: Path) -> Callable[[str], str]:
    return lambda path: path if folder == Path() else str(folder / path)


def relative_to(folder: Path) -> Callable[[str], str]:
    """Paths are stored relative to the file that names them, so that all can move together."""

    def move(path: str) -> str:
        relative = Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
        return f"./{relative}" if is_name(relative) else relative

    return move


def refuse_loosening(settings: Settings, path: Path) -> None:
    """A file that was merely found may have come from whoever made the checkpoints."""
    faults = [
        f"loosens the limit of {name}"
        for name, default in Limits()
        if getattr(settings.limits, name) > default
    ]
    if settings.audit.threat != AuditOptions().threat:
        faults.append("weakens the threat")
    if settings.audit.exposed:
        faults.append("puts records' rows in the result")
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
                table[key if key in table else key.replace("_", "-")] = value
    document.setdefault("limits", Limits().model_dump())
    write_whole(path, tomlkit.dumps(document))


def _document(path: Path) -> tomlkit.TOMLDocument:
    with reading(path, "a TOML file", "Correct it."):
        return tomlkit.parse(path.read_text(encoding="utf-8-sig"))
