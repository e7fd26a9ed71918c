from pathlib import Path
from typing import Annotated, Any

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver, write_reports

EXAMPLE = "fuaudit verifi --method pga --forget client:3 --marker backdoor"


@o.taking(o.NEW_RUN, before="config")
def verifi(
    method: o.Method,
    marker: Annotated[
        str, o.option("--marker", "KIND", "backdoor (default), erroneous, forgettable or boundary.")
    ] = "backdoor",
    forget: o.Request = None,
    settings: o.Set = None,
    config: o.Config = None,
    dir: o.Dir = Path(),
    seed: o.Seed = None,
    device: o.Device = "auto",
    reports: o.Reports = None,
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
    **keywords: Any,
) -> None:
    """Test a method as VeriFi does: a client marks the model, then looks for its mark.

    Marking changes training, so this is a rehearsal on a copy of the run. It says nothing of a
    checkpoint that exists already: use `attack` for that.
    """
    arguments = o.api_arguments(locals())
    arguments["settings"] = o.assignments("--set", settings)
    from fuaudit.api.verifi import verifi
    from fuaudit.report.comparison import render_verification

    with showing_progress(quiet):
        result = verifi(**arguments)
    deliver(result, json, quiet, render_verification(result))
    write_reports(result, reports)
