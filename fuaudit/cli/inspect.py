from pathlib import Path
from typing import Annotated

import typer

from fuaudit.cli import options as o
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit inspect old.pt"


def inspect(
    file: Annotated[Path, typer.Argument(help="A checkpoint.")],
    data: Annotated[
        str | None,
        o.option("--data", "FILE", "Your records, to see what an update on them would expose."),
    ] = None,
    batch_size: Annotated[
        int | None, o.option("--batch-size", "N", "Records in that update. Default: 32.")
    ] = None,
    label: o.Label = None,
    drop: o.Drop = None,
    classes: o.Classes = None,
    normalize: o.Normalize = None,
    activation: o.Activation = None,
    model: o.Model = None,
    weights_key: o.WeightsKey = None,
    config: o.Config = None,
    device: o.Device = "auto",
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
) -> None:
    """Show what a checkpoint holds, its architecture, and any sign of trap weights."""
    arguments = o.api_arguments(locals(), "file", "force")
    from fuaudit.api.inspect import inspect
    from fuaudit.cli.summaries import render_checkpoint

    result = inspect(file, **arguments)
    deliver(result, json, quiet or json == "-", render_checkpoint(result))
