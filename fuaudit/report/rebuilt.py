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
from fuaudit.report.text import cell, check_picture_name, plain_table, printable

MARK = b"Rebuilt by fuaudit"
ACROSS, MOST_SHOWN = 12, 48


def figures_of(result: ReconstructResult) -> dict[str, str]:
    shares = {
        "Rebuilt exactly (recall)": result.recall,
        "Rebuilt recognisably (close)": result.close
        if (result.close or 0) >= (result.isolated or 0)
        else None,
        "Singled out at the dense layer (isolated)": result.isolated
        if result.isolated != result.recall
        else None,
        "Claims that are real (precision)": result.precision,
        "Units touched (active)": result.active,
    }
    counts = {"Records claimed": f"{result.claimed:,}"} if result.claimed is not None else {}
    return counts | {name: f"{own:.1%}" for name, own in shares.items() if own is not None}


def how(result: ReconstructResult) -> list[str]:
    used = [
        f"{kind}: {name}"
        for kind, name in (
            ("Model", result.model),
            ("trap", result.trap),
            ("probe", result.probe),
            ("defense", " + ".join(result.defenses)),
        )
        if name
    ]
    labels = some((f"{name} ({count})" for name, count in result.labels.items()), 12)
    return [
        f"{'; '.join(used)}.",
        *[f"Labels inferred: {labels}."] * bool(labels),
        *result.assumptions,
    ]


def render_reconstruction(result: ReconstructResult) -> Group:
    table = plain_table("Reconstruction", "")
    for row in figures_of(result).items():
        table.add_row(*row)
    return Group(
        Text.assemble((f"Threat: {result.threat}. ", "bold"), THREATS[result.threat]),
        "",
        Group(table, "") if table.rows else Group(),
        Text(printable(" ".join(how(result))), "dim"),
        Text(printable(result.summary), "bold"),
    )


def check_names(out: Path | None, picture: Path | None, force: bool) -> None:
    if out and out.suffix.lower() not in (".npz", ".csv"):
        raise InputError(f"{out}: end --out in .npz, or in .csv for tables and text.")
    if out and out.exists() and not force and not _is_earlier_output(out):
        raise InputError(f"{out}: exists, and may be your data. Use another --out, or --force.")
    if picture:
        check_picture_name(picture)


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
        table = result.table.map(lambda own: cell(own) if isinstance(own, str) else own)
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
        order = np.argsort(
            np.abs(result.originals - x).reshape(len(x), -1).max(1) > 0.01, kind="stable"
        )
    strips: list[tuple[str, list[tuple[str, Array]]]] = []
    for first in range(0, min(len(x), MOST_SHOWN), ACROSS):
        shown = order[first : first + ACROSS]
        if result.originals is not None:
            strips.append(("Original", [("", own) for own in result.originals[shown]]))
        strips.append(("Rebuilt", [("", own) for own in x[shown]]))
    if result.prototypes:
        strips.append(("Prototype,\nnot a record", [*result.prototypes.items()]))

    figure = Figure((10, 0.7 + 0.82 * len(strips)), dpi=130, layout="constrained")
    figure.suptitle(
        f"{THREATS[result.threat]}\n{result.summary}", fontsize=10, parse_math=False, wrap=True
    )
    every = np.array([own for _, strip in strips for _, own in strip])
    ends = (
        result.originals
        if result.originals is not None and np.isfinite(result.originals).any()
        else every
    )
    low, high = np.nanquantile(ends, [0, 1]) if ends.size else (0, 1)
    for row, (name, strip) in enumerate(strips):
        for column, (title, record) in enumerate(strip):
            axes = figure.add_subplot(
                len(strips), ACROSS, row * ACROSS + column + 1, xticks=[], yticks=[]
            )
            axes.imshow(
                _image(np.clip((record - low) / (high - low or 1), 0, 1)),
                cmap="gray",
                vmin=0,
                vmax=1,
            )
            axes.set_xlabel(printable(title), fontsize=8, parse_math=False)
            axes.set_ylabel(name * (not column), fontsize=8)
    return picture(figure, path.suffix)


def _image(record: Array) -> Array:
    """A flat record is shown as a square, in colour if its size allows only that."""
    if record.ndim == 3:
        return np.moveaxis(record, 0, -1) if len(record) == 3 else record[0]
    for channels in (1, 3):
        if channels * (side := isqrt(record.size // channels)) ** 2 == record.size:
            return _image(record.reshape(channels, side, side))
    return record.reshape(1, -1).repeat(record.size, 0)
