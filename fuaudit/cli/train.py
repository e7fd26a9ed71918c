from pathlib import Path
from typing import Any

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit train --data adult --clients 5 --partition dirichlet:0.5"


@o.taking(o.NEW_RUN, before="defense")
def train(
    defense: o.Defense = None,
    config: o.Config = None,
    dir: o.Dir = Path(),
    seed: o.Seed = None,
    device: o.Device = "auto",
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
    **keywords: Any,
) -> None:
    """Train a federation, keeping its history.

    By default 10 IID clients train for 20 rounds of 2 epochs. Half of your own data is set aside
    for the audit, unless --train-size says otherwise.
    """
    arguments = o.api_arguments(locals())
    from fuaudit.api.train import train
    from fuaudit.cli.summaries import render_training

    with showing_progress(quiet):
        result = train(**arguments)
    deliver(result, json, quiet, render_training(result))
