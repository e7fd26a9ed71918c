from pathlib import Path
from typing import Annotated

import typer

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver, write_private, write_reports

EXAMPLE = "fuaudit reconstruct mlp:1000 --data mnist --batch-size 400 --mode trap"


def reconstruct(
    checkpoint: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A checkpoint, or a name such as mlp:1000 for new weights."
        ),
    ],
    after: Annotated[
        Path | None, typer.Argument(help="A second checkpoint, to work from their difference.")
    ] = None,
    gradient: Annotated[
        Path | None, o.option("--gradient", "FILE", "A batch's mean gradient, named as in MODEL.")
    ] = None,
    from_client: Annotated[
        bool,
        typer.Option(
            "--from-client", help="The second is a client's trained model, not an unlearned one."
        ),
    ] = False,
    data: Annotated[
        str | None,
        o.option("--data", "NAME|FILE", "Records for a simulated client, and for the attacker."),
    ] = None,
    forget: Annotated[
        list[str] | None,
        o.option("--forget", "FILE|REQUEST", "A real update's true records, for scoring alone."),
    ] = None,
    batch_size: Annotated[
        int | None,
        o.option("--batch-size", "N", "Records in the update. Default: 100, if simulated."),
    ] = None,
    mode: Annotated[
        str | None,
        o.option("--mode", "NAME", "passive (default), or trap: the server plants weights."),
    ] = None,
    trap: Annotated[
        str | None,
        o.option("--trap", "NAME", "bins, quantile or mirrored. Default: the strongest."),
    ] = None,
    probe: Annotated[
        str | None,
        o.option(
            "--probe",
            "NAME",
            "best (default), rows, dlg, inverting-gradients or unlearning-inversion.",
        ),
    ] = None,
    epochs: Annotated[
        int | None,
        o.option("--epochs", "N", "The client trains, in place of sending one gradient."),
    ] = None,
    local_batch_size: Annotated[
        int | None, o.option("--local-batch-size", "N", "Its records per step. Default: 32.")
    ] = None,
    lr: Annotated[
        float | None, o.option("--lr", "RATE", "Its learning rate. Default: 0.1.")
    ] = None,
    defense: o.Defense = None,
    save_trap: Annotated[
        Path | None, o.option("--save-trap", "FILE", "Keep the trapped model.")
    ] = None,
    out: Annotated[
        Path | None, o.option("--out", "FILE", "The records: .npz, or .csv for tables and text.")
    ] = None,
    picture: Annotated[
        Path | None,
        o.option("--picture", "FILE", "Originals beside what was rebuilt: .png, .svg or .pdf."),
    ] = None,
    prototypes: Annotated[
        bool, typer.Option("--prototypes", help="Add class prototypes to those two.")
    ] = False,
    label: o.Label = None,
    drop: o.Drop = None,
    classes: o.Classes = None,
    normalize: o.Normalize = None,
    model: o.Model = None,
    activation: Annotated[
        str | None, o.option("--activation", "NAME", "Of an inferred model. Default: relu.")
    ] = None,
    weights_key: o.WeightsKey = None,
    config: o.Config = None,
    dir: o.Beside = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    reports: o.Reports = None,
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
) -> None:
    """Rebuild records from two checkpoints, a gradient, or a simulated client's update.

    Records are personal data, so they are written only to --out and --picture.
    """
    arguments = o.api_arguments(locals(), "out", "picture")
    from fuaudit.api.reconstruct import reconstruct
    from fuaudit.report import rebuilt

    rebuilt.check_names(out, picture, force)
    with showing_progress(quiet):
        result = reconstruct(**arguments)
    deliver(result, json, quiet, rebuilt.render_reconstruction(result))
    write_reports(result, reports)
    if out:
        write_private(out, rebuilt.records_file(result, out))
    if picture:
        write_private(picture, rebuilt.records_picture(result, picture))
