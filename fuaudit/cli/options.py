"""Options that several commands share."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from fuaudit.errors import InputError


def option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Dir = Annotated[Path, option("--dir", "DIR", "The run folder. Default: this one.")]
Seed = Annotated[int | None, option("--seed", "N", "The same seed gives the same result.")]
Device = Annotated[str, option("--device", "NAME", "auto (default), cpu or cuda[:N].")]
Json = Annotated[str | None, option("--json", "FILE", "Write the result; - for standard output.")]
Reports = Annotated[
    list[Path] | None,
    option(
        "--report",
        "FILE",
        ".html, .pdf or .md; for an audit also .xml (JUnit) or .sarif. Repeatable.",
    ),
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print nothing but errors.")]
Force = Annotated[
    bool,
    typer.Option("--force", help="Replace a checkpoint, or a file that fuaudit did not write."),
]

Data = Annotated[
    str | None,
    option("--data", "NAME|FILE", "mnist (default), a name from `list`, or your records."),
]
Label = Annotated[str | None, option("--label", "COLUMN", "A table's label column.")]
Drop = Annotated[
    list[str] | None, option("--drop", "COLUMN", "A column that the model is not fed. Repeatable.")
]
Model = Annotated[
    str | None,
    option(
        "--model",
        "NAME",
        "A name from `list`, torchvision:NAME, timm:NAME, or file.py:Class, which runs that code.",
    ),
]
Clients = Annotated[int | None, option("--clients", "N", "Clients in the federation.")]
Rounds = Annotated[int | None, option("--rounds", "N", "Rounds of federated averaging.")]
Partition = Annotated[str | None, option("--partition", "KIND", "iid, dirichlet:0.5 or by:COLUMN.")]
TrainSize = Annotated[int | None, option("--train-size", "N", "Records that the model trains on.")]
Optimizer = Annotated[str | None, option("--optimizer", "NAME", "sgd, adam or adamw.")]
Lr = Annotated[float | None, option("--lr", "RATE", "Learning rate.")]
Momentum = Annotated[float | None, option("--momentum", "X", "Momentum, for sgd.")]
WeightDecay = Annotated[float | None, option("--weight-decay", "X", "Weight decay.")]
Epochs = Annotated[int | None, option("--epochs", "N", "Epochs; in a federation, per round.")]
BatchSize = Annotated[int | None, option("--batch-size", "N", "Records per step.")]
Participation = Annotated[
    float | None, option("--participation", "SHARE", "The chance that a client joins a round.")
]
Scheme = Annotated[
    str | None,
    option("--scheme", "NAME", "fedavg (default), knot[:CLUSTERS] or fedwiper[:SHARDS]."),
]
History = Annotated[
    str | None, option("--history", "LEVEL", "What to store: none, globals or updates (default).")
]

METHOD = option(
    "--method", "NAME", "A name from `list`, or file.py:function, which runs that code."
)
Method = Annotated[str, METHOD]
Request = Annotated[
    list[str] | None,
    option(
        "--forget",
        "REQUEST",
        "client:3, class:7, random:0.05, rows:FILE or where:CONDITION. Repeat it to add records; "
        "join with a comma to intersect. Default: the run's last request.",
    ),
]
Set = Annotated[
    list[str] | None, option("--set", "NAME=VALUE", "A setting of the method; see `list`.")
]
Defense = Annotated[
    list[str] | None, option("--defense", "NAME[:ARG]", "A defense from `list`. Repeatable.")
]
Shadows = Annotated[
    int | None, option("--shadows", "N", "Shadow models in all. Default: as few as serve.")
]
Workers = Annotated[
    str | None,
    option("--workers", "N|ray[://ADDRESS]", "Where shadows train. The data goes there too."),
]
Threat = Annotated[
    str | None, option("--threat", "NAME", "white-box (default), black-box or after-only.")
]
Limits = Annotated[
    list[str] | None, option("--limit", "CHECK=VALUE", "A check's limit. Repeatable.")
]

Config = Annotated[
    Path | None, option("--config", "FILE", "Settings that you trust. Default: fuaudit.toml.")
]
Before = Annotated[Path, typer.Argument(help="The checkpoint from before the deletion.")]
After = Annotated[Path, typer.Argument(help="The checkpoint from after it.")]
Beside = Annotated[Path | None, option("--dir", "DIR", "The folder. Default: BEFORE's.")]
Forget = Annotated[
    list[str] | None,
    option(
        "--forget", "FILE|REQUEST", "The deleted records. In a run: the request that made AFTER."
    ),
]
Shadow = Annotated[str | None, option("--shadow", "FILE", "Records that neither model saw.")]
Retain = Annotated[str | None, option("--retain", "FILE", "The records that were kept.")]
Holdout = Annotated[
    str | None, option("--holdout", "FILE", "Unseen records drawn like the deleted ones.")
]
Training = Annotated[
    str | None, option("--data", "FILE", "All training records, for a REQUEST to pick from.")
]
Classes = Annotated[str | None, option("--classes", "A,B", "The labels, in the outputs' order.")]
Columns = Annotated[
    Path | None, option("--columns", "FILE", "A table model's inputs by name, one a line.")
]
Normalize = Annotated[
    str | None, option("--normalize", "MEAN,STD", "Or standard, min-max or imagenet.")
]
Transform = Annotated[
    str | None, option("--transform", "file.py:f", "Your preprocessing. Runs that code.")
]
Activation = Annotated[
    str | None,
    option("--activation", "NAME", "relu, tanh, gelu, ... Default: found from the data."),
]
WeightsKey = Annotated[
    str | None, option("--weights-key", "KEY", "Where in the file the weights lie, such as ema.")
]
Init = Annotated[Path | None, option("--init", "FILE", "The public model that was fine-tuned.")]
Trainer = Annotated[
    str | None, option("--trainer", "file.py:f", "Your training, f(model, x, y). Runs that code.")
]


Group = Annotated[
    str | None, option("--group", "COLUMN", "Whose each record is, if people have several.")
]
Unlearner = Annotated[
    str | None,
    option("--unlearner", "NAME|file.py:f", "What shadows imitate. Default: the run's own."),
]

# Options that go together, by the keyword that each becomes.
Options = dict[str, Any]
RECIPE: Options = {
    "clients": Clients,
    "rounds": Rounds,
    "partition": Partition,
    "train_size": TrainSize,
    "optimizer": Optimizer,
    "lr": Lr,
    "momentum": Momentum,
    "weight_decay": WeightDecay,
    "epochs": Epochs,
    "batch_size": BatchSize,
}
NEW_RUN: Options = {"data": Data, "label": Label, "drop": Drop, "model": Model, **RECIPE}
NEW_RUN |= {"participation": Participation, "scheme": Scheme, "history": History}
FEEDING: Options = {
    "classes": Classes,
    "columns": Columns,
    "normalize": Normalize,
    "transform": Transform,
    "activation": Activation,
    "weights_key": WeightsKey,
}
PAIR: Options = {"forget": Forget, "shadow": Shadow, "retain": Retain, "holdout": Holdout}
PAIR |= {"group": Group, "data": Training, "label": Label, "drop": Drop, "model": Model}
PAIR |= {**FEEDING, "init": Init, **RECIPE, "trainer": Trainer}

Command = Callable[..., None]


def taking(options: Options, before: str) -> Callable[[Command], Command]:
    """Gives a command these options as `**keywords`, listed ahead of its parameter `before`."""

    def extend(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        at = [parameter.name for parameter in own].index(before)
        kind = Parameter.POSITIONAL_OR_KEYWORD
        more = [Parameter(name, kind, default=None, annotation=t) for name, t in options.items()]
        vars(command)["__signature__"] = Signature([*own[:at], *more, *own[at:]])
        return command

    return extend


def assignments(option_name: str, texts: Sequence[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts or []]
    for name, equals, _ in pairs:
        if not equals:
            raise InputError(f"{option_name} {name}: write it as NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def api_arguments(arguments: dict[str, Any], *printing: str) -> dict[str, Any]:
    """A command's arguments, less those that only concern its output."""
    left_out = ("json", "quiet", "reports", "keywords", *printing)
    return {
        k: v for k, v in (arguments | arguments.get("keywords", {})).items() if k not in left_out
    }
