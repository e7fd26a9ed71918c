from pathlib import Path
from typing import Annotated

import typer

from fuaudit.cli import options as o
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit inspect old.pt"


def inspect(
    file: Annotated[Path, typer.Argument(help="A checkpoint.")],
    weights_key: o.WeightsKey = None,
    json: o.Json = None,
    quiet: o.Quiet = False,
) -> None:
    """Show what a checkpoint holds, and the architecture that it implies."""
    from fuaudit.api.inspect import inspect
    from fuaudit.cli.summaries import render_checkpoint

    result = inspect(file, weights_key=weights_key)
    deliver(result, json, quiet or json == "-", render_checkpoint(result))
