from pathlib import Path
from typing import Annotated, Any

import typer

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver, write_output, write_reports

EXAMPLE = "fuaudit compare --methods retrain,federaser,pga --forget client:3 --plot cost.png"


@o.taking(o.NEW_RUN, before="config")
def compare(
    methods: Annotated[
        str,
        o.option("--methods", "A,B|all", "Names from `list`, or file.py:function. Default: all."),
    ] = "all",
    forget: o.Request = None,
    settings: Annotated[
        list[str] | None, o.option("--set", "METHOD.NAME=VALUE", "A setting of one method.")
    ] = None,
    seeds: Annotated[int, o.option("--seeds", "N", "Times to run each method. Default: 3.")] = 3,
    no_audit: Annotated[bool, typer.Option("--no-audit", help="Only accuracy and cost.")] = False,
    shadows: Annotated[
        int | None, o.option("--shadows", "N", "Shadow models behind each audit.")
    ] = None,
    workers: o.Workers = None,
    threat: o.Threat = None,
    limits: o.Limits = None,
    csv: Annotated[
        Path | None, o.option("--csv", "FILE.csv", "Write every figure and interval.")
    ] = None,
    plot: Annotated[
        Path | None, o.option("--plot", "FILE", "Leakage against cost: .png, .svg or .pdf.")
    ] = None,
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
    """Put unlearners side by side on accuracy, leakage and cost.

    In a folder with no run, it first trains one. It writes no checkpoint, and exits 0 whatever
    the verdicts.
    """
    arguments = o.api_arguments(locals(), "csv", "plot", "no_audit")
    arguments |= {
        "settings": o.assignments("--set", settings),
        "limits": o.assignments("--limit", limits),
    }
    from fuaudit.api.compare import compare
    from fuaudit.report.charts import leakage_against_cost, picture
    from fuaudit.report.comparison import comparison_table, render_comparison
    from fuaudit.report.text import check_picture_name

    if plot:
        check_picture_name(plot)
    with showing_progress(quiet):
        result = compare(**arguments, audit=not no_audit)
    deliver(result, json, quiet, render_comparison(result))
    write_reports(result, reports)
    if csv:
        write_output(csv, comparison_table(result).to_csv(index=False))
    if plot:
        write_output(plot, picture(leakage_against_cost(result), plot.suffix))
