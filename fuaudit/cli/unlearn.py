from pathlib import Path
from typing import Annotated

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit unlearn --method federaser --forget client:3"
FORGET = (
    "client:3, class:7, random:0.05, rows:FILE or where:CONDITION. Repeat it to add records; join "
    "with a comma to intersect. Default: the run's last request."
)


def unlearn(
    method: Annotated[str, o.option("--method", "NAME", "A name from `list`, such as retrain.")],
    forget: Annotated[list[str] | None, o.option("--forget", "REQUEST", FORGET)] = None,
    settings: Annotated[
        list[str] | None, o.option("--set", "NAME=VALUE", "A setting of the method; see `list`.")
    ] = None,
    out: Annotated[Path | None, o.option("--out", "FILE", "Default: after.safetensors.")] = None,
    data: o.Data = None,
    label: o.Label = None,
    drop: o.Drop = None,
    model: o.Model = None,
    clients: o.Clients = None,
    rounds: o.Rounds = None,
    partition: o.Partition = None,
    train_size: o.TrainSize = None,
    optimizer: o.Optimizer = None,
    lr: o.Lr = None,
    momentum: o.Momentum = None,
    weight_decay: o.WeightDecay = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    config: o.Config = None,
    dir: o.Dir = Path(),
    seed: o.Seed = None,
    device: o.Device = "auto",
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
) -> None:
    """Remove records from the run's before model.

    In a folder with no run, it first trains one with the options of `train`, and by default
    removes the first client.
    """
    arguments = o.api_arguments(locals())
    arguments["settings"] = o.assignments("--set", settings)
    from fuaudit.api.unlearn import unlearn
    from fuaudit.cli.summaries import audit_command, render_unlearning

    with showing_progress(quiet):
        result = unlearn(**arguments)
    advice = f"Accuracy does not show whether it worked. To find out:\n  {audit_command(result)}"
    deliver(result, json, quiet, render_unlearning(result), advice)
