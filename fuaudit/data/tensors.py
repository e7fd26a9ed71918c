"""Files of tensors, be they records or weights. Nothing is ever unpickled."""

import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from fuaudit.arrays import Array
from fuaudit.data.sizes import check_archive
from fuaudit.errors import InputError, reading
from fuaudit.files import write_whole

Tensors = dict[str, torch.Tensor]


def serialise(state: Tensors) -> bytes:
    """A plain state dict with no metadata: checkpoints get deployed."""
    # Copies, because safetensors refuses tied tensors.
    layout = torch.contiguous_format
    copies = {name: tensor.cpu().clone(memory_format=layout) for name, tensor in state.items()}
    return safetensors.torch.save(copies)


def save_tensors(path: Path, state: Tensors) -> None:
    write_whole(path, serialise(state))


def load_tensors(path: Path) -> Tensors:
    """A safetensors file. It stores a tied tensor once, with its other names in the metadata."""
    with reading(path, "a safetensors file"), safetensors.safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        aliases = (file.metadata() or {}).items()
        return {alias: tensors[name] for alias, name in aliases if name in tensors} | tensors


def load_safely(path: Path) -> Any:
    """A PyTorch file, through the loader that builds nothing but tensors and plain values."""
    with reading(path, "a PyTorch file"):
        check_archive(path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise InputError(
                        f"{path}: is TorchScript, which is code. Save its state_dict()."
                    )
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if not (found := re.search(r"GLOBAL (\S+)", str(error))):
                raise ValueError("its pickle cannot be read") from error
            raise InputError(
                f"{path}: holds a pickled {found[1]}, and loading that could run code. Save only "
                "tensors, as in torch.save(model.state_dict(), path)."
            ) from error


@contextmanager
def opened_npz(path: Path, arrays: str) -> Iterator[Mapping[str, Array]]:
    """`arrays` says how they should have been saved."""
    with reading(path, "an .npz file"):
        check_archive(path)
        try:
            with np.load(path, allow_pickle=False) as archive:
                yield archive
        except ValueError as error:
            if not str(error).startswith("Object arrays"):
                raise
            raise InputError(
                f"{path}: holds an array of Python objects, and loading that pickle could run "
                f"code. Save plain arrays: {arrays}."
            ) from error
