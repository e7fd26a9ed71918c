from pathlib import Path
from typing import Annotated, Any

import typer

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver, write_output, write_reports

EXAMPLE = "fuaudit defend before.safetensors after.safetensors --plot defenses.png"


@o.taking(o.PAIR, before="shadows")
def defend(
    before: o.Before,
    after: o.After,
    defense: Annotated[
        list[str] | None,
        o.option(
            "--defense", "NAME[+NAME]", "A setting to try, in place of the usual ones. Repeatable."
        ),
    ] = None,
    out: Annotated[Path | None, o.option("--out", "FILE", "Default: defended.safetensors.")] = None,
    plot: Annotated[
        Path | None, o.option("--plot", "FILE", "Leakage against accuracy: .png, .svg or .pdf.")
    ] = None,
    unlearner: o.Unlearner = None,
    shadows: o.Shadows = None,
    threat: o.Threat = None,
    limits: o.Limits = None,
    config: o.Config = None,
    dir: o.Beside = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    reports: o.Reports = None,
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
    **keywords: Any,
) -> None:
    """Try defenses, attack each afresh, and recommend the cheapest that meets the limits.

    It exits 1 when none does, and 3 when the audit cannot tell.
    """
    arguments = o.api_arguments(locals(), "plot")
    arguments["limits"] = o.assignments("--limit", limits)
    from fuaudit.api.defend import defend
    from fuaudit.report.charts import leakage_against_accuracy, picture
    from fuaudit.report.defenses import render_defenses
    from fuaudit.report.text import check_picture_name

    if plot:
        check_picture_name(plot)
    with showing_progress(quiet):
        result = defend(**arguments)
    deliver(result, json, quiet, render_defenses(result))
    write_reports(result, reports)
    if plot:
        write_output(plot, picture(leakage_against_accuracy(result), plot.suffix))
    raise typer.Exit(result.exit_code)
