from typing import Annotated, Any

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit one-by-one --data adult --model tree"


@o.taking({name: t for name, t in o.NEW_RUN.items() if name != "model"}, before="originals")
def one_by_one(
    model: Annotated[str | None, o.option("--model", "NAME", "Default: tree.")] = None,
    originals: Annotated[int, o.option("--originals", "N", "Models to train. Default: 10.")] = 10,
    deletions: Annotated[int, o.option("--deletions", "N", "From each. Default: 50.")] = 50,
    config: o.Config = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
    **keywords: Any,
) -> None:
    """Measure what retraining without one record reveals of it, as Chen et al. do.

    It studies a kind of model on a data set. For checkpoints that exist already, use `attack`.
    """
    arguments = o.api_arguments(locals(), "force")
    from fuaudit.api.one_by_one import one_by_one
    from fuaudit.cli.summaries import render_one_by_one

    with showing_progress(quiet):
        result = one_by_one(**arguments)
    deliver(result, json, quiet, render_one_by_one(result))
