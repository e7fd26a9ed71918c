from pathlib import Path
from typing import Annotated

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit purge --dir run"


def purge(
    dir: o.Dir = Path(),
    data: Annotated[
        Path | None, o.option("--data", "FILE", "The run's data, if it has moved.")
    ] = None,
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
) -> None:
    """Delete what still identifies or encodes forgotten records, and list what remains.

    Audit first. This cannot be undone, and methods that need the history are refused from then on.
    """
    from fuaudit.api.purge import purge
    from fuaudit.cli.summaries import render_purge

    with showing_progress(quiet):
        result = purge(dir=dir, data=data)
    deliver(result, json, quiet, render_purge(result))
