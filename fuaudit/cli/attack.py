from pathlib import Path
from typing import Annotated, Any

import typer

import fuaudit
from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver, write_output, write_reports
from fuaudit.simulation.engine.budget import clock

EXAMPLE = "fuaudit attack old.pt new.pt --forget deleted.csv --shadow spare.csv --label outcome"


@o.taking(o.PAIR, before="candidates")
def attack(
    before: o.Before,
    after: o.After,
    candidates: Annotated[
        str | None,
        o.option("--candidates", "FILE", "Without --forget: records to rank, in --scores."),
    ] = None,
    unlearner: o.Unlearner = None,
    attacks: Annotated[
        str | None, o.option("--attacks", "A,B|all", "Attacks besides those behind the checks.")
    ] = None,
    defense: o.Defense = None,
    shadows: o.Shadows = None,
    budget: Annotated[
        str | None, o.option("--budget", "TIME", "Such as 10m. If it is too short, nothing passes.")
    ] = None,
    workers: o.Workers = None,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Neither read nor write cached shadows.")
    ] = False,
    threat: o.Threat = None,
    limits: o.Limits = None,
    preset: Annotated[
        str | None, o.option("--preset", "NAME", "strict tightens every limit.")
    ] = None,
    baseline: Annotated[
        Path | None, o.option("--baseline", "RESULT.json", "Fail if significantly worse than this.")
    ] = None,
    reference: Annotated[
        str | None, o.option("--reference", "TEXT", "The request's reference, for the report.")
    ] = None,
    deployment: Annotated[
        str | None, o.option("--deployment", "TEXT", "How the model is exposed, for the report.")
    ] = None,
    exposed: Annotated[
        int | None, o.option("--exposed", "N", "Name the rows of the N most exposed records.")
    ] = None,
    no_gate: Annotated[bool, typer.Option("--no-gate", help="Exit 0 on any verdict.")] = False,
    config: o.Config = None,
    scores: Annotated[
        Path | None, o.option("--scores", "FILE.csv", "Write each record's scores.")
    ] = None,
    dir: o.Beside = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    reports: o.Reports = None,
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
    **keywords: Any,
) -> None:
    """Audit a pair of checkpoints, and exit with the verdict.

    For a pair that `unlearn` made, the two names are enough. For any other, give --forget and
    --shadow: the architecture is inferred, and what is not given of the recipe is fitted.

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive, 4 a fault in fuaudit.
    """
    arguments = o.api_arguments(locals(), "scores", "no_gate", "no_cache", "force")
    arguments |= {"limits": o.assignments("--limit", limits), "gate": False if no_gate else None}
    with clock(), showing_progress(quiet):
        result = fuaudit.attack(**arguments, cache=False if no_cache else None)
    from fuaudit.report.scores import scores_table
    from fuaudit.report.terminal import render_audit

    if scores:
        write_output(scores, scores_table(result).to_csv(index=False))
    deliver(result, json, quiet, render_audit(result))
    write_reports(result, reports)
    raise typer.Exit(result.exit_code)
