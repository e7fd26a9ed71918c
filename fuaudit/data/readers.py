"""A data set from a file, or from what a Python caller holds. No code is run here."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
import torch.utils.data

from fuaudit.arrays import Array
from fuaudit.data import json_lines
from fuaudit.data.bundled import SAMPLES
from fuaudit.data.dataset import Dataset, from_arrays, from_table
from fuaudit.data.delimited import read_delimited
from fuaudit.data.images import read_image_folder, read_torchvision, torchvision_name
from fuaudit.data.sizes import DECOMPRESSORS, check_size, check_values
from fuaudit.data.spreadsheets import read_excel, read_parquet
from fuaudit.data.tables import tidy
from fuaudit.data.tensors import load_safely, load_tensors, opened_npz
from fuaudit.errors import InputError, reading, some

Source: TypeAlias = (
    str | PathLike[str] | pd.DataFrame | tuple[Any, Any] | torch.utils.data.Dataset[Any]
)
"""A name, a path, a data frame, a pair `(x, y)` of arrays or tensors, or a `Dataset` of pairs."""
FORMS = ".csv, .tsv, .jsonl, .parquet, .xlsx, .npz, .npy, .pt or .safetensors"


def is_name(source: str) -> bool:
    return source in SAMPLES or torchvision_name(source) is not None


def read_data(source: Source, label: str | None = None, name: str = "the data") -> Dataset:
    """`name` is for data that has no file."""
    if not isinstance(source, str | PathLike):
        return _from_memory(name, source, label)
    if isinstance(source, str) and (sample := SAMPLES.get(source)):
        return replace(read_data(sample.path, label or sample.label), name=source)
    if isinstance(source, str) and (known := torchvision_name(source)):
        return read_torchvision(source, *known)
    path = Path(source)
    if not path.exists() and not path.suffix:
        raise InputError(f"{path}: is neither a file nor the name of a data set. See: fuaudit list")
    if path.is_dir():
        return read_image_folder(path)
    with reading(path, "data"):
        check_size(path, path.stat().st_size)
        return _read_file(path, label)


def _read_file(path: Path, label: str | None) -> Dataset:
    name, suffix = str(path), path.suffix.lower()
    if json_lines.SUFFIXES & {part.lower() for part in path.suffixes[-2:]}:
        return from_table(name, json_lines.read_json_lines(path), label)
    if suffix in (".csv", ".tsv", ".txt", ".data", ".zip", *DECOMPRESSORS):
        return from_table(name, read_delimited(path, label), label)
    if suffix in (".xlsx", ".xlsm"):
        return from_table(name, read_excel(path, label), label)
    if suffix in (".parquet", ".pq"):
        return _from_memory(name, read_parquet(path), label)
    if suffix in (".pt", ".pth"):
        return _from_memory(name, load_safely(path), label)
    if suffix == ".safetensors":
        return _from_memory(name, load_tensors(path), label)
    if suffix == ".npz":
        with opened_npz(path, "x and y") as archive:
            return _from_memory(name, archive, label)
    if suffix == ".npy":
        return _read_npy(path, label)
    raise InputError(f"{path}: fuaudit does not read such files. Save it as {FORMS}.")


def _read_npy(path: Path, label: str | None) -> Dataset:
    """Named fields, `NAME_x.npy` beside `NAME_y.npy`, or a matrix with a label column."""
    array = np.load(path, allow_pickle=False, mmap_mode="r")
    fields = array.dtype.names or ()
    if {"x", "y"} <= set(fields):
        return from_arrays(str(path), np.array(array["x"]), np.array(array["y"]))
    if fields:
        return _from_memory(str(path), pd.DataFrame(np.array(array)), label)
    for stem in (f"{path.stem[:-1]}y", f"y{path.stem[1:]}"):
        beside = path.with_stem(stem)
        if path.stem.lower().replace("x", "y") == stem.lower().replace("x", "y") and beside != path:
            with reading(beside, "the labels"):
                return from_arrays(str(path), np.array(array), np.load(beside, allow_pickle=False))
    if array.ndim == 2 and label and label.lstrip("-").isdecimal():
        return from_arrays(str(path), np.delete(array, int(label), 1), array[:, int(label)])
    raise InputError(
        f"{path}: has no labels. Name it NAME_x.npy and put them in NAME_y.npy, or give the "
        "number of their column as --label."
    )


def _from_memory(name: str, held: Any, label: str | None) -> Dataset:
    if isinstance(held, pd.DataFrame):
        return from_table(name, tidy(name, list(held.columns), held), label)
    if isinstance(held, Mapping):
        keys = {str(key).lower(): key for key in held}
        if not {"x", "y"} <= set(keys):
            raise InputError(f"{name}: holds {some(held)}, but needs x and y. Save it with both.")
        held = held[keys["x"]], held[keys["y"]]
    elif isinstance(held, torch.utils.data.TensorDataset):
        held = held.tensors[:2]
    elif isinstance(held, torch.utils.data.Dataset):
        held = _collected(name, held)
    if not isinstance(held, tuple | list) or len(held) != 2:
        raise InputError(
            f"{name}: has no labels. Give a pair (x, y), a table or a Dataset of pairs."
        )
    x, y = held
    if isinstance(x, pd.DataFrame):
        return _from_memory(name, x.assign(**{"the label": _array(name, y)}), "the label")
    return from_arrays(name, _array(name, x), _array(name, y))


def _collected(name: str, data: Any) -> tuple[Array, Array]:
    iterable = isinstance(data, torch.utils.data.IterableDataset)
    x, y = [], []
    if not iterable and not (len(data) and isinstance(data[0], tuple | list)):
        raise InputError(f"{name}: is empty, or its records are not pairs. Give (x, y) pairs.")
    # A data set that augments its records at random would not give the ones that are scored twice.
    if not iterable and not np.array_equal(_array(name, data[0][0]), _array(name, data[0][0])):
        raise InputError(f"{name}: gives another record on each read. Switch its augmentation off.")
    for record in data if iterable else (data[at] for at in range(len(data))):
        x.append(_array(name, record[0]))
        y.append(_array(name, record[1]))
        check_values(name, len(x), x[0].size)
    if len({record.shape for record in x}) != 1:
        raise InputError(f"{name}: is empty, or its records differ in shape. Pad or resize them.")
    return np.stack(x), np.stack(y)


def _array(name: str, values: Any) -> Array:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    check_values(name, 1, values.numel())
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
