from pathlib import Path
from typing import Annotated, Any

import typer

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit unlearn --method federaser --forget client:3"


@o.taking(o.NEW_RUN | o.FEEDING, before="config")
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
        bool, typer.Option("--continue", help="Add this request to the earlier ones.")
    ] = False,
    experiment: Annotated[
        bool,
        typer.Option("--experiment", help="Only try it: earlier and later requests stay apart."),
    ] = False,
    defense: o.Defense = None,
    verify: Annotated[
        bool,
        typer.Option(
            "--verify", help="The client unlearns and audits alone, and writes only on a pass."
        ),
    ] = False,
    threat: o.Threat = None,
    limits: o.Limits = None,
    config: o.Config = None,
    dir: o.Dir = Path(),
    seed: o.Seed = None,
    device: o.Device = "auto",
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
    **keywords: Any,
) -> None:
    """Remove records from the run's before model.

    In a folder with no run, it first trains one with the options of `train`, and by default
    removes the first client. A request that would undo an earlier one is refused.
    With --verify, the method is redistill unless you name another, and the exit code
    is the verdict.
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
