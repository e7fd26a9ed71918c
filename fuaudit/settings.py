"""The options that commands share, each declared once: for a keyword, a flag and `fuaudit.toml`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from fuaudit.errors import InputError
from fuaudit.schema import Options, Rate, setting

FORMAT = 1
MOST_SHADOWS = 4096
MOST_WORKERS = 256
SETS = ("shadow", "retain", "holdout")
PREPROCESSING = ("classes", "columns", "normalize", "transform", "activation", "weights_key")
RECIPE = ("optimizer", "lr", "momentum", "weight_decay", "epochs", "batch_size")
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


Terms = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Text = Annotated[str, Field(max_length=200)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0, le=100_000)]
CODE = "It runs that code."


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
    forget: Terms = setting(
        "FILE|REQUEST",
        "The deleted records, or a request: client:3, class:7, random:0.05, rows:FILE or "
        "where:CONDITION. A comma intersects requests, and several are added up. In a run, the "
        "default is the request on record.",
        "deleted.csv",
        default=[],
        repeats=True,
    )
    shadow: str | None = setting("FILE", "Records that neither model saw.", "spare.csv")
    retain: str | None = setting("FILE", "The records that were kept.", "kept.csv")
    holdout: str | None = setting("FILE", "Unseen records like the deleted ones.", "unseen.csv")
    candidates: str | None = setting(
        "FILE", "Records to rank, if the deleted ones are unknown.", "maybe.csv"
    )
    group: str | None = setting(
        "COLUMN", "Whose each record is, if people have several.", "patient"
    )
    source: str = setting(
        "NAME|FILE",
        "Your records, or a name from `list`. A new run uses mnist by default. For a pair made "
        "elsewhere: all training records, for a request to pick from.",
        "training.csv",
        default="mnist",
        keyword="data",
    )
    label: str | None = setting("COLUMN", "A table's label column.", "outcome")
    drop: Names = setting("COLUMN", "A column that the model is not fed.", ["id"], [], repeats=True)
    classes: Names = setting("A,B", "The labels, in the outputs' order.", ["no", "yes"], [])
    columns: str | None = setting(
        "FILE", "A table model's inputs by name, one a line.", "inputs.txt"
    )
    normalize: Annotated[str, BeforeValidator(_joined)] | None = setting(
        "MEAN,STD", "The inputs' scaling, or standard, min-max or imagenet.", "0.1307,0.3081"
    )
    transform: str | None = setting("file.py:f", f"Your preprocessing. {CODE}", "prepare.py:encode")


class ModelOptions(Options):
    name: str | None = setting(
        "NAME",
        "A name from `list`, torchvision:NAME, timm:NAME, or file.py:Class, which runs that code.",
        "model.py:Net",
        keyword="model",
    )
    activation: str | None = setting("NAME", "Of an inferred model: relu, tanh, gelu, ...", "relu")
    weights_key: str | None = setting("KEY", "Where in the file the weights lie.", "ema")
    init: str | None = setting("FILE", "The public model that was fine-tuned.", "base.safetensors")


class TrainingOptions(Options):
    clients: Annotated[int, Field(gt=0, le=10_000)] | None = setting(
        "N", "Clients in the federation.", 10
    )
    rounds: Count = setting("N", "Rounds of federated averaging.", 20, 20)
    partition: str = setting("KIND", "iid, dirichlet:0.5 or by:COLUMN.", "iid", "iid")
    train_size: PositiveInt | None = setting("N", "Training records, the deleted included.", 10000)
    optimizer: Literal["sgd", "adam", "adamw"] = setting(
        "NAME", "sgd, adam or adamw.", "adam", "sgd"
    )
    lr: PositiveFloat | None = setting("RATE", "Learning rate.", 0.001)
    momentum: Share = setting("X", "Momentum, for sgd.", 0.9, 0)
    weight_decay: NonNegativeFloat = setting("X", "Weight decay.", 0.0, 0)
    epochs: Count = setting("N", "Epochs; in a federation, per round.", 20, 2)
    batch_size: PositiveInt = setting("N", "Records per step.", 64, 32)
    label_smoothing: Share = 0
    dropout: Share = 0
    update_noise: float = Field(default=0, ge=0, le=1000)
    epsilon: Rate | None = None
    privacy_unit: Literal["record", "client"] = "record"
    clip: PositiveFloat = 1
    participation: Annotated[float, Field(gt=0, le=1)] = setting(
        "SHARE", "The chance that a client joins a round.", default=1
    )
    scheme: str = setting(
        "NAME", "fedavg (default), knot[:CLUSTERS] or fedwiper[:SHARDS].", default="fedavg"
    )
    history: Literal["none", "globals", "updates"] = setting(
        "LEVEL", "What to store: none, globals or updates (default).", default="updates"
    )
    trainer: str | None = setting(
        "file.py:f", f"Your training, f(model, x, y). {CODE}", "train.py:train"
    )
    seed: int = 0
    """The option of that name sets both this and the audit's."""


class AuditOptions(Options):
    threat: Literal["white-box", "black-box", "after-only"] = setting(
        "NAME", "white-box (default), black-box or after-only.", "white-box", "white-box"
    )
    shadows: Annotated[int, Field(ge=0, le=MOST_SHADOWS), AfterValidator(_not_one)] | None = (
        setting("N", "Shadow models in all. By default the stopping rule decides.", 16)
    )
    exposed: NonNegativeInt = setting(
        "N", "Name the rows of the N most exposed records.", default=0
    )
    attacks: Names | None = setting("A,B|all", "Attacks besides those behind the checks.")
    unlearner: str | None = setting(
        "NAME|file.py:f", "The method that shadows imitate.", "finetune"
    )
    defense: Terms = setting("NAME[:ARG]", "A defense from `list`.", default=[], repeats=True)
    preset: Literal["default", "strict"] = setting(
        "NAME", "strict tightens every limit.", "strict", "default"
    )
    baseline: str | None = setting(
        "RESULT.json", "Fail if significantly worse than this.", "last.json"
    )
    reference: Text | None = setting("TEXT", "The request's reference, for the report.")
    deployment: Text | None = setting("TEXT", "How the model is exposed, for the report.")
    gate: bool = setting("", "Without the gate, every verdict exits 0.", default=True)
    budget: Annotated[PositiveFloat, BeforeValidator(_seconds)] | None = setting(
        "TIME", "Seconds, or such as 10m. If it is too short, nothing passes."
    )
    cache: bool = setting("", "Without the cache, shadows are neither read nor kept.", default=True)
    workers: Annotated[int | str, BeforeValidator(_workers)] | None = setting(
        "N|ray[://ADDRESS]", "Where shadows train. The data goes there too."
    )
    seed: int = setting("N", "The same seed gives the same result.", default=0)


class ProbeOptions(Options):
    """Those of `reconstruct`, which the settings file does not have."""

    batch_size: Annotated[int, Field(gt=0, le=20_000)] | None = setting(
        "N", "Records in the update. Default: 100, if simulated."
    )
    mode: Literal["passive", "trap"] | None = setting(
        "NAME", "passive (default), or trap: the server plants weights."
    )
    trap: str | None = setting("NAME", "bins, quantile or mirrored. Default: the strongest.")
    probe: str = setting(
        "NAME",
        "best (default), rows, dlg, inverting-gradients or unlearning-inversion.",
        default="best",
    )
    epochs: Annotated[int, Field(gt=0, le=1000)] | None = setting(
        "N", "The client trains, in place of sending one gradient."
    )
    local_batch_size: PositiveInt | None = setting("N", "Its records per step. Default: 32.")
    lr: Rate | None = setting("RATE", "Its learning rate. Default: 0.1.")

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

    def refuse_loosening(self, path: Path) -> None:
        """A file that was merely found may have come from whoever made the checkpoints."""
        faults = [
            f"loosens the limit of {name}"
            for name, default in Limits()
            if default is not None and getattr(self.limits, name) > default
        ]
        if self.audit.threat != AuditOptions().threat:
            faults.append("weakens the threat")
        if self.audit.defense:
            faults.append("claims a defense")
        if self.audit.exposed:
            faults.append("puts records' rows in the result")
        if isinstance(self.audit.workers, str):
            faults.append("names a cluster")
        if not self.audit.gate:
            faults.append("switches the gate off")
        if faults:
            raise InputError(
                f"{path}: {' and '.join(faults)}, which a file that was merely found may not do. "
                f"If you trust it, pass it as --config {path}."
            )
