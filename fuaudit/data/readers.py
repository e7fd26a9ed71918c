"""A data set from a file, or from what a Python caller holds."""

from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fuaudit.data.bundled import SAMPLES
from fuaudit.data.dataset import Dataset, from_arrays, from_table
from fuaudit.data.delimited import read_delimited
from fuaudit.data.sizes import DECOMPRESSORS, check_archive
from fuaudit.data.tables import tidy
from fuaudit.errors import InputError, reading, some

Source: TypeAlias = str | PathLike[str] | pd.DataFrame | tuple[Any, Any]
"""A bundled name, a path, a data frame, or a pair `(x, y)` of arrays or tensors."""


def read_data(source: Source, label: str | None = None, name: str = "the data") -> Dataset:
    if isinstance(source, pd.DataFrame):
        return from_table(name, tidy(name, list(source.columns), source), label)
    if isinstance(source, tuple):
        return from_arrays(name, *map(np.asarray, source))
    if sample := SAMPLES.get(str(source)):
        data = read_data(sample.path, label or sample.label)
        return Dataset(str(source), data.features, data.labels)

    path = Path(source)
    if not path.exists() and not path.suffix:
        raise InputError(f"{path}: is neither a file nor a bundled data set ({some(SAMPLES)}).")
    packed = path.suffix.lower() in (*DECOMPRESSORS, ".zip")
    suffix = Path(path.stem).suffix.lower() if packed else path.suffix.lower()
    if suffix == ".npz" and not packed:
        with reading(path, "an .npz file"):
            return _read_npz(path)
    if suffix == ".parquet" and not packed:
        with reading(path, "a Parquet file"):
            return read_data(pd.read_parquet(path), label, str(path))
    if suffix in (".csv", ".tsv", ".txt", ".data", ""):
        with reading(path, "a table"):
            return from_table(str(path), read_delimited(path, label), label)
    raise InputError(
        f"{path}: cannot read {suffix} files. Give a .csv, .tsv, .parquet or .npz file."
    )


def _read_npz(path: Path) -> Dataset:
    check_archive(path)
    with np.load(path, allow_pickle=False) as archive:
        names = {name.lower(): name for name in archive.files}
        if not {"x", "y"} <= set(names):
            raise InputError(
                f"{path}: holds the arrays {some(archive.files)}, but needs x and y. "
                "Save it with numpy.savez(path, x=records, y=labels)."
            )
        return from_arrays(str(path), archive[names["x"]], archive[names["y"]])
