"""The options that commands share, each declared once: for a keyword, a flag and `fuaudit.toml`.

`settings.py` makes pydantic models of these. They stand apart so that `--help` need not load it.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import Field, dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Interval, MaxLen

from fuaudit.files import PathLike

MOST_SHADOWS = 4096
MOST_WORKERS = 256
SETS = ("shadow", "retain", "holdout")
PREPROCESSING = ("classes", "columns", "normalize", "transform", "activation", "weights_key")
RECIPE = ("optimizer", "lr", "momentum", "weight_decay", "epochs", "batch_size")
CODE = "It runs that code."


@dataclass(frozen=True)
class Option:
    """What the command line, a docstring and `fuaudit init` say of one option."""

    metavar: str
    help: str
    example: object = None
    """For the settings that `fuaudit init` suggests."""
    repeats: bool = False
    keyword: str | None = None
    """Of a setting, where Python does not call it what the file does."""
    flag: str | None = None
    """Where the command line does not call it what Python does."""
    is_positional: bool = False


def setting(
    metavar: str, help: str, example: object = None, default: object = None, **more: Any
) -> Any:
    """A field that is also an option. `more` is for `Option`."""
    return field(default=default, metadata={"option": Option(metavar, help, example, **more)})


def options_of(fields: type) -> Iterator[tuple[str, object, Option]]:
    """Each one's name in the settings, its default and its declaration."""
    for name, value in vars(fields).items():
        if isinstance(value, Field):
            yield name, value.default, value.metadata["option"]


@dataclass(frozen=True)
class Parsed:
    """A function for pydantic to run before its own validation, or after it."""

    function: Callable[[Any], Any]
    after: bool = False

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import AfterValidator, BeforeValidator

        validator = (AfterValidator if self.after else BeforeValidator)(self.function)
        return validator.__get_pydantic_core_schema__(source, handler)


Names = Annotated[
    list[str], Parsed(lambda v: [*filter(None, v.split(","))] if isinstance(v, str) else v)
]
Terms = Annotated[list[str], Parsed(lambda v: [v] if isinstance(v, str) else v)]
Text = Annotated[str, MaxLen(200)]
Size = Annotated[int, Gt(0)]
Count = Annotated[int, Interval(gt=0, le=100_000)]
Positive = Annotated[float, Gt(0)]
Rate = Annotated[float, Interval(gt=0, le=1000)]
Share = Annotated[float, Interval(ge=0, lt=1)]
Force = Annotated[bool, Option("", "Replace a checkpoint, or a file that fuaudit did not write.")]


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


class DataFields:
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
    normalize: Annotated[str, Parsed(_joined)] | None = setting(
        "MEAN,STD", "The inputs' scaling, or standard, min-max or imagenet.", "0.1307,0.3081"
    )
    transform: str | None = setting("file.py:f", f"Your preprocessing. {CODE}", "prepare.py:encode")


class ModelFields:
    name: str | None = setting(
        "NAME",
        "A name from `list`, torchvision:NAME, timm:NAME, or file.py:Class, which runs that code.",
        "model.py:Net",
        keyword="model",
    )
    activation: str | None = setting("NAME", "Of an inferred model: relu, tanh, gelu, ...", "relu")
    weights_key: str | None = setting("KEY", "Where in the file the weights lie.", "ema")
    init: str | None = setting("FILE", "The public model that was fine-tuned.", "base.safetensors")


class TrainingFields:
    clients: Annotated[int, Interval(gt=0, le=10_000)] | None = setting(
        "N", "Clients in the federation.", 10
    )
    rounds: Count = setting("N", "Rounds of federated averaging.", 20, 20)
    partition: str = setting("KIND", "iid, dirichlet:0.5 or by:COLUMN.", "iid", "iid")
    train_size: Size | None = setting("N", "Training records, the deleted included.", 10000)
    optimizer: Literal["sgd", "adam", "adamw"] = setting(
        "NAME", "sgd, adam or adamw.", "adam", "sgd"
    )
    lr: Positive | None = setting("RATE", "Learning rate.", 0.001)
    momentum: Share = setting("X", "Momentum, for sgd.", 0.9, 0)
    weight_decay: Annotated[float, Ge(0)] = setting("X", "Weight decay.", 0.0, 0)
    epochs: Count = setting("N", "Epochs; in a federation, per round.", 20, 2)
    batch_size: Size = setting("N", "Records per step.", 64, 32)
    label_smoothing: Share = 0
    dropout: Share = 0
    update_noise: Annotated[float, Interval(ge=0, le=1000)] = 0
    epsilon: Rate | None = None
    privacy_unit: Literal["record", "client"] = "record"
    clip: Positive = 1
    participation: Annotated[float, Interval(gt=0, le=1)] = setting(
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


class AuditFields:
    threat: Literal["white-box", "black-box", "after-only"] = setting(
        "NAME", "white-box (default), black-box or after-only.", "white-box", "white-box"
    )
    shadows: (
        Annotated[int, Interval(ge=0, le=MOST_SHADOWS), Parsed(_not_one, after=True)] | None
    ) = setting("N", "Shadow models in all. By default the stopping rule decides.", 16)
    exposed: Annotated[int, Ge(0)] = setting(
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
    budget: Annotated[float, Gt(0), Parsed(_seconds)] | None = setting(
        "TIME", "Seconds, or such as 10m. If it is too short, nothing passes."
    )
    cache: bool = setting("", "Without the cache, shadows are neither read nor kept.", default=True)
    workers: Annotated[int | str, Parsed(_workers)] | None = setting(
        "N|ray[://ADDRESS]", "Where shadows train. The data goes there too."
    )
    seed: int = setting("N", "The same seed gives the same result.", default=0)


class ProbeFields:
    """Those of `reconstruct`, which the settings file does not have."""

    batch_size: Annotated[int, Interval(gt=0, le=20_000)] | None = setting(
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
    epochs: Annotated[int, Interval(gt=0, le=1000)] | None = setting(
        "N", "The client trains, in place of sending one gradient."
    )
    local_batch_size: Size | None = setting("N", "Its records per step. Default: 32.")
    lr: Rate | None = setting("RATE", "Its learning rate. Default: 0.1.")


@dataclass(frozen=True, kw_only=True)
class General:
    """Those that the settings file has no key for."""

    limits: Annotated[
        Mapping[str, object] | None,
        Option("CHECK=VALUE", "A check's limit.", repeats=True, flag="limit"),
    ] = None
    config: Annotated[
        PathLike | None, Option("FILE", "Settings that you trust. Default: fuaudit.toml.")
    ] = None
    dir: Annotated[
        PathLike | None,
        Option("DIR", "The folder. Default: the first checkpoint's, or else this one."),
    ] = None
    device: Annotated[str, Option("NAME", "auto (default), cpu or cuda[:N].")] = "auto"
    force: Force = False


SECTIONS = {
    "data": DataFields,
    "model": ModelFields,
    "training": TrainingFields,
    "audit": AuditFields,
}
