"""Each command: the function that it calls, and what it prints and writes of the result."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import fuaudit
from fuaudit.api.declaration import takes
from fuaudit.cli.outputs import Output, write_output, write_private, write_reports
from fuaudit.errors import InputError
from fuaudit.options import Option

Call = Callable[[], Any]
FORMATS = ".html, .pdf or .md; for an audit also .xml (JUnit) or .sarif."
Reports = Annotated[list[Path] | None, Option("FILE", FORMATS, repeats=True, flag="report")]
Plot = Annotated[
    Path | None, Option("FILE", "Leakage against cost or accuracy: .png, .svg or .pdf.")
]


def demo(call: Call, output: Output) -> None:
    from fuaudit.report.summaries import render_unlearning
    from fuaudit.report.terminal import render_audit

    result = call()
    written = f"The report is {result.report}, and the result is in {result.saved}."
    output.deliver(
        result.audit, render_unlearning(result.unlearned), render_audit(result.audit), "", written
    )


def train(call: Call, output: Output) -> None:
    from fuaudit.report.summaries import render_training

    result = call()
    output.deliver(result, render_training(result))


def unlearn(call: Call, output: Output) -> int:
    from fuaudit.report.summaries import next_steps, render_unlearning

    result = call()
    output.deliver(result, render_unlearning(result), *next_steps(result))
    return int(result.exit_code)


def attack(
    call: Call,
    output: Output,
    reports: Reports = None,
    scores: Annotated[Path | None, Option("FILE.csv", "Write each record's scores.")] = None,
) -> int:
    result = call()  # First, so that `--budget` counts all of the imports.
    from fuaudit.report.scores import scores_table
    from fuaudit.report.terminal import render_audit

    if scores:
        write_output(scores, scores_table(result).to_csv(index=False))
    output.deliver(result, render_audit(result))
    write_reports(result, reports)
    return int(result.exit_code)


def reconstruct(
    call: Call,
    output: Output,
    reports: Reports = None,
    out: Annotated[
        Path | None, Option("FILE", "The records: .npz, or .csv for tables and text.")
    ] = None,
    picture: Annotated[
        Path | None, Option("FILE", "Originals beside what was rebuilt: .png, .svg or .pdf.")
    ] = None,
) -> None:
    from fuaudit.report import rebuilt

    rebuilt.check_out(out, output.force)
    result = call()
    output.deliver(result, rebuilt.render_reconstruction(result))
    write_reports(result, reports)
    if out:
        write_private(out, rebuilt.records_file(result, out))
    if picture:
        write_private(picture, rebuilt.records_picture(result, picture))


def defend(call: Call, output: Output, reports: Reports = None, plot: Plot = None) -> int:
    from fuaudit.report import charts
    from fuaudit.report.defenses import render_defenses

    result = call()
    output.deliver(result, render_defenses(result))
    write_reports(result, reports)
    if plot:
        write_output(plot, charts.picture(charts.leakage_against_accuracy(result), plot.suffix))
    return int(result.exit_code)


def compare(
    call: Call,
    output: Output,
    reports: Reports = None,
    csv: Annotated[Path | None, Option("FILE.csv", "Write every figure and interval.")] = None,
    plot: Plot = None,
) -> None:
    from fuaudit.report import charts
    from fuaudit.report.comparison import comparison_table, render_comparison

    result = call()
    output.deliver(result, render_comparison(result))
    write_reports(result, reports)
    if csv:
        write_output(csv, comparison_table(result).to_csv(index=False))
    if plot:
        write_output(plot, charts.picture(charts.leakage_against_cost(result), plot.suffix))


@takes()
def _stored(
    result: Annotated[
        Path | None, Option("RESULT.json", "What a command's --json wrote.", is_positional=True)
    ] = None,
) -> Path | None:
    """Render a stored result, or confirm which checkpoints it is about."""
    return result


def report(
    call: Call,
    output: Output,
    out: Annotated[list[Path] | None, Option("FILE", FORMATS, repeats=True)] = None,
    check: Annotated[
        tuple[Path, Path] | None,
        Option("BEFORE AFTER", "Confirm that it belongs to these, or exit 2."),
    ] = None,
    schema: Annotated[bool, Option("", "Print the JSON Schema of an audit's result.")] = False,
) -> None:
    from fuaudit.report.stored import result_schema

    if schema:
        print(json.dumps(result_schema(), indent=2))
        return
    if not (path := call()) or not (out or check):
        raise InputError("Give a RESULT.json, and --out FILE or --check BEFORE AFTER.")
    result = fuaudit.write_report(path, *out or [], check=check, force=output.force)
    lines = [f"Wrote {written}." for written in out or []]
    if check:
        verdict = f" Its verdict is {result.verdict}." if hasattr(result, "verdict") else ""
        lines.insert(0, f"{path} belongs to {check[0]} and {check[1]}.{verdict}")
    output.deliver(result, *lines)


def verifi(call: Call, output: Output, reports: Reports = None) -> None:
    from fuaudit.report.comparison import render_verification

    result = call()
    output.deliver(result, render_verification(result))
    write_reports(result, reports)


def one_by_one(call: Call, output: Output) -> None:
    from fuaudit.report.summaries import render_one_by_one

    result = call()
    output.deliver(result, render_one_by_one(result))


def purge(call: Call, output: Output) -> None:
    from fuaudit.report.summaries import render_purge

    result = call()
    output.deliver(result, render_purge(result))


def inspect(call: Call, output: Output) -> None:
    from fuaudit.report.summaries import render_checkpoint

    result = call()
    output.deliver(result, *[render_checkpoint(result)] * (output.json != "-"))


def init(call: Call, output: Output) -> None:
    result = call()
    model = result.model or result.architecture or "of no known kind, so name it in that file"
    output.deliver(result, f"Wrote {result.path}. The model is {model}.")


def cache(call: Call, output: Output) -> None:
    result = call()
    size = (
        f"{result.path}: {result.entries:,} entries, {result.bytes / 2**20:,.1f} of at most "
        f"{result.limit_bytes / 2**20:,.0f} MiB. One that is unused for {result.days} days goes."
    )
    output.deliver(result, *[f"Deleted {result.cleared:,} entries."] * bool(result.cleared), size)


def catalog(call: Call, output: Output) -> None:
    from fuaudit.report.summaries import render_catalog

    result = call()
    output.deliver(result, *[render_catalog(result)] * (output.json != "-"))


class Command(NamedTuple):
    function: Callable[..., Any]
    show: Callable[..., int | None]
    example: str
    main: tuple[str, ...] = ()
    """The shared options that most users need, which its help lists first."""


PAIR = "old.pt new.pt --forget deleted.csv --shadow spare.csv --label outcome"
RUN_PAIR = "before.safetensors after.safetensors"
SETS = ("forget", "shadow", "retain", "label")
COMMANDS = {
    "demo": Command(fuaudit.demo, demo, "--dir demo", ("dir",)),
    "train": Command(
        fuaudit.train,
        train,
        "--data adult --clients 5 --partition dirichlet:0.5",
        ("data", "label", "model"),
    ),
    "unlearn": Command(
        fuaudit.unlearn, unlearn, "--method federaser --forget client:3", ("forget",)
    ),
    "attack": Command(fuaudit.attack, attack, PAIR, (*SETS, "threat", "reports", "json")),
    "reconstruct": Command(
        fuaudit.reconstruct,
        reconstruct,
        "mlp:1000 --data mnist --batch-size 400 --mode trap",
        ("data",),
    ),
    "defend": Command(fuaudit.defend, defend, f"{RUN_PAIR} --plot defenses.png", SETS),
    "compare": Command(
        fuaudit.compare,
        compare,
        "--methods retrain,federaser,pga --forget client:3 --plot cost.png",
        ("forget",),
    ),
    "report": Command(
        _stored, report, f"result.json --out report.pdf --check {RUN_PAIR}", ("out", "check")
    ),
    "verifi": Command(
        fuaudit.verifi, verifi, "--method pga --forget client:3 --marker backdoor", ("forget",)
    ),
    "one-by-one": Command(
        fuaudit.one_by_one, one_by_one, "--data adult --model tree", ("data", "model")
    ),
    "purge": Command(fuaudit.purge, purge, "--dir run", ("dir",)),
    "inspect": Command(fuaudit.inspect, inspect, "old.pt", ("data",)),
    "init": Command(fuaudit.init, init, PAIR, SETS),
    "cache": Command(fuaudit.cache, cache, "--clear"),
    "list": Command(fuaudit.list, catalog, "--json -"),
}
