import json
from pathlib import Path
from typing import Annotated

import typer

from fuaudit.cli import options as o
from fuaudit.errors import InputError

EXAMPLE = "fuaudit report result.json --out report.pdf --check before.safetensors after.safetensors"


def report(
    result: Annotated[
        Path | None, typer.Argument(metavar="RESULT.json", help="What a command's --json wrote.")
    ] = None,
    out: Annotated[
        list[Path] | None,
        o.option("--out", "FILE", ".html, .pdf, .md, .xml (JUnit) or .sarif. Repeatable."),
    ] = None,
    check: Annotated[
        tuple[Path, Path] | None,
        o.option("--check", "BEFORE AFTER", "Confirm that it belongs to these, or exit 2."),
    ] = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of an audit's result.")
    ] = False,
    quiet: o.Quiet = False,
    force: o.Force = False,
) -> None:
    """Render a stored result, or confirm which checkpoints it is about."""
    from fuaudit.api.write_report import write_report
    from fuaudit.report.stored import result_schema
    from fuaudit.report.text import printable

    if schema:
        print(json.dumps(result_schema(), indent=2))
        return
    if not result or not (out or check):
        raise InputError("Give a RESULT.json, and --out FILE or --check BEFORE AFTER.")
    verdict = getattr(write_report(result, *out or [], check=check, force=force), "verdict", None)
    lines = [f"Wrote {path}." for path in out or []]
    if check:
        lines.insert(
            0,
            f"{result} belongs to {check[0]} and {check[1]}."
            + f" Its verdict is {verdict}." * bool(verdict),
        )
    for line in lines * (not quiet):
        print(printable(line))
