"""The result of `reconstruct`: its figures, and on request the records themselves."""

import io
from contextlib import suppress
from math import isqrt
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from rich.console import Group
from rich.text import Text

from fuaudit.arrays import Array
from fuaudit.errors import InputError, some
from fuaudit.reconstruction.result import THREATS, ReconstructResult
from fuaudit.report.blocks import Table
from fuaudit.report.terminal import rich_table
from fuaudit.report.text import cell, printable

MARK = b"Rebuilt by fuaudit"
ACROSS, MOST_SHOWN = 12, 48


def figure_rows(result: ReconstructResult) -> list[list[str]]:
    close = result.close if (result.close or 0) >= (result.isolated or 0) else None
    isolated = result.isolated if result.isolated != result.recall else None
    shares = {
        "Rebuilt exactly (recall)": result.recall,
        "Rebuilt recognisably (close)": close,
        "Singled out at the dense layer (isolated)": isolated,
        "Claims that are real (precision)": result.precision,
        "Units touched (active)": result.active,
    }
    rows = [["Records claimed", f"{result.claimed:,}"]] if result.claimed is not None else []
    return rows + [[name, f"{share:.1%}"] for name, share in shares.items() if share is not None]


def how(result: ReconstructResult) -> list[str]:
    defense = " + ".join(result.defenses)
    parts = {"Model": result.model, "trap": result.trap, "probe": result.probe, "defense": defense}
    used = "; ".join(f"{kind}: {name}" for kind, name in parts.items() if name)
    labels = some((f"{name} ({count})" for name, count in result.labels.items()), 12)
    return [f"{used}.", *[f"Labels inferred: {labels}."] * bool(labels), *result.assumptions]


def render_reconstruction(result: ReconstructResult) -> Group:
    table = rich_table(Table(["Reconstruction", ""], figure_rows(result)))
    return Group(
        Text.assemble((f"Threat: {result.threat}. ", "bold"), THREATS[result.threat]),
        "",
        Group(table, "") if table.rows else Group(),
        Text(printable(" ".join(how(result))), "dim"),
        Text(printable(result.summary), "bold"),
    )


def check_out(out: Path | None, force: bool) -> None:
    if out and out.suffix.lower() not in (".npz", ".csv"):
        raise InputError(f"{out}: end --out in .npz, or in .csv for tables and text.")
    if out and out.exists() and not force and not _is_earlier_output(out):
        raise InputError(f"{out}: exists, and may be your data. Use another --out, or --force.")


def _is_earlier_output(path: Path) -> bool:
    with suppress(OSError, BadZipFile), ZipFile(path) as archive:
        return archive.comment == MARK
    return False


def records_file(result: ReconstructResult, path: Path) -> bytes:
    if path.suffix.lower() == ".csv":
        if result.table is None and result.applicable:
            raise InputError(f"{path}: these records are no table. Give its --data, or write .npz.")
        if result.table is None:
            return b""
        table = result.table.map(lambda value: cell(value) if isinstance(value, str) else value)
        return table.rename(columns=cell).to_csv(index=False).encode()
    buffer, arrays = io.BytesIO(), {"x": np.zeros(0) if result.x is None else result.x}
    if result.prototypes:
        arrays["prototypes"] = np.stack([*result.prototypes.values()])
        arrays["prototype_classes"] = np.array([*result.prototypes])
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    with ZipFile(buffer, "a") as archive:
        archive.comment = MARK
    return buffer.getvalue()


def records_picture(result: ReconstructResult, path: Path) -> bytes:
    from matplotlib.figure import Figure

    from fuaudit.report.charts import picture

    if result.table is not None:
        raise InputError(f"{path}: these records are no images. Write them with --out FILE.csv.")
    x = np.zeros(0) if result.x is None else result.x
    order = np.arange(len(x))
    if result.originals is not None and len(x):
        # Exact reconstructions come first.
        errors = np.abs(result.originals - x).reshape(len(x), -1).max(1)
        order = np.argsort(errors > 0.01, kind="stable")
    strips: list[tuple[str, list[tuple[str, Array]]]] = []
    for first in range(0, min(len(x), MOST_SHOWN), ACROSS):
        shown = order[first : first + ACROSS]
        if result.originals is not None:
            strips.append(("Original", [("", image) for image in result.originals[shown]]))
        strips.append(("Rebuilt", [("", image) for image in x[shown]]))
    if result.prototypes:
        strips.append(("Prototype,\nnot a record", [*result.prototypes.items()]))

    figure = Figure((10, 0.7 + 0.82 * len(strips)), dpi=130, layout="constrained")
    caption = f"{THREATS[result.threat]}\n{result.summary}"
    figure.suptitle(caption, fontsize=10, parse_math=False, wrap=True)
    # The grey scale spans the originals' values, or without any, those of all that is shown.
    pixels = result.originals
    if pixels is None or not np.isfinite(pixels).any():
        pixels = np.array([image for _, strip in strips for _, image in strip])
    low, high = np.nanquantile(pixels, [0, 1]) if pixels.size else (0, 1)
    for row, (name, strip) in enumerate(strips):
        for column, (title, record) in enumerate(strip):
            place = row * ACROSS + column + 1
            axes = figure.add_subplot(len(strips), ACROSS, place, xticks=[], yticks=[])
            scaled = np.clip((record - low) / (high - low or 1), 0, 1)
            axes.imshow(_image(scaled), cmap="gray", vmin=0, vmax=1)
            axes.set_xlabel(printable(title), fontsize=8, parse_math=False)
            axes.set_ylabel(name * (not column), fontsize=8)
    return picture(figure, path.suffix)


def _image(record: Array) -> Array:
    """A flat record is reshaped to a grey square, or else an RGB square, or else stripes."""
    if record.ndim == 3:
        return np.moveaxis(record, 0, -1) if len(record) == 3 else record[0]
    for channels in (1, 3):
        if channels * (side := isqrt(record.size // channels)) ** 2 == record.size:
            return _image(record.reshape(channels, side, side))
    return record.reshape(1, -1).repeat(record.size, 0)
