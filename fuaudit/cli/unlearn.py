from pathlib import Path
from typing import Annotated

import typer

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit unlearn --method federaser --forget client:3"


def unlearn(
    method: Annotated[str | None, o.METHOD] = None,
    forget: o.Request = None,
    settings: o.Set = None,
    out: Annotated[Path | None, o.option("--out", "FILE", "Default: after.safetensors.")] = None,
    upload: Annotated[
        Path | None,
        o.option("--upload", "FILE", "Also keep what the departing client sends, to audit."),
    ] = None,
    continue_: Annotated[
        bool, typer.Option("--continue", help="Start from the last after model.")
    ] = False,
    defense: o.Defense = None,
    verify: Annotated[
        bool,
        typer.Option(
            "--verify", help="The client unlearns and audits alone, and writes only on a pass."
        ),
    ] = False,
    limits: o.Limits = None,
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
    participation: o.Participation = None,
    scheme: o.Scheme = None,
    history: o.History = None,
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
    removes the first client. With --verify, the method is redistill unless you name another, and
    the exit code is the verdict.
    """
    arguments = o.api_arguments(locals())
    arguments["settings"] = o.assignments("--set", settings)
    arguments["limits"] = o.assignments("--limit", limits)
    from fuaudit.api.unlearn import unlearn
    from fuaudit.cli.summaries import next_steps, render_unlearning

    with showing_progress(quiet):
        result = unlearn(**arguments)
    deliver(result, json, quiet, render_unlearning(result), *next_steps(result, dir))
    raise typer.Exit(result.exit_code)
