"""Reading weights in the forms that people save them, without unpickling, and writing them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fuaudit.data.sizes import check_size
from fuaudit.data.tensors import load_safely, load_tensors, opened_npz, serialise
from fuaudit.errors import InputError, reading, some
from fuaudit.files import PathLike, sha256
from fuaudit.models.naming import find_weights, unwrapped
from fuaudit.models.parametrised import folded
from fuaudit.models.state import State, non_finite

Weights = PathLike | nn.Module | Mapping[str, Tensor] | list[Any] | tuple[Any, ...]
PYTORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    form: str
    tensors: State
    """Under their names without wrappers' prefixes, or under `arr_0`, `arr_1`, ... in order."""
    sha256: str
    notes: list[str] = field(default_factory=list)

    @property
    def is_named(self) -> bool:
        return "arr_0" not in self.tensors

    @property
    def precision(self) -> str:
        largest = max(self.tensors.values(), key=lambda t: (t.is_floating_point(), t.numel()))
        return str(largest.dtype).removeprefix("torch.")

    def folded(self) -> "Checkpoint":
        """With plain weights in place of the parts that pruning and weight norms store."""
        return replace(self, tensors=folded(self.tensors))

    def check_finite(self) -> None:
        if broken := non_finite(self.tensors):
            raise InputError(
                f"{self.name}: NaN or infinite weights in {some(broken, 3)}. The training or "
                "unlearning that made it diverged: run it again with a lower learning rate."
            )


def read_checkpoint(source: Weights, key: str | None = None, name: str = "model") -> Checkpoint:
    """`key` says where in the file the weights lie. `name` is for weights that have no file."""
    path = None
    if isinstance(source, nn.Module | Mapping | list | tuple):
        stored: Any = source.state_dict() if isinstance(source, nn.Module) else source
        form, digest = "in memory", None
    else:
        path = _main_file(Path(source))
        name = str(path)
        form, stored, digest = _read_file(path)
    tensors, notes = find_weights(name, stored, key)
    if path and form == "PyTorch":
        check_size(path, sum(tensor.nbytes for tensor in tensors.values()))
    if any(map(_is_quantised, tensors, tensors.values())):
        raise InputError(
            f"{name}: holds a quantised model. Save the float model that it was made from, or one "
            "with each weight's dequantize()."
        )
    if odd := [k for k, t in tensors.items() if t.is_sparse or t.is_meta]:
        raise InputError(f"{name}: {some(odd, 3)} are not dense tensors. Save plain float weights.")
    tensors = {key: tensor.detach().cpu() for key, tensor in unwrapped(name, tensors).items()}
    digest = digest or hashlib.sha256(serialise(tensors)).hexdigest()
    return Checkpoint(name, form, tensors, digest, notes)


def _is_quantised(name: str, tensor: Tensor) -> bool:
    is_weight = tensor.is_floating_point() or (name.endswith("weight") and tensor.ndim > 1)
    return tensor.is_quantized or (is_weight and tensor.element_size() == 1)


def _main_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = list(path.glob("*.index.json")) or list(path.glob("*.safetensors"))
    if len(found) != 1:
        raise InputError(f"{path}: is a folder with {len(found)} checkpoints. Name the file.")
    return found[0]


def _read_file(path: Path) -> tuple[str, Any, str]:
    with reading(path, "a checkpoint"):
        check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return "safetensors", load_tensors(path), sha256(path)
    if suffix in PYTORCH_SUFFIXES:
        return "PyTorch", load_safely(path), sha256(path)
    if suffix == ".npz":
        with opened_npz(path, "np.savez(path, *arrays), with the star") as archive:
            return "npz", {k: torch.from_numpy(archive[k]) for k in archive}, sha256(path)
    if suffix == ".json":
        return _read_shards(path)
    raise InputError(
        f"{path}: is no checkpoint that fuaudit reads. Give a .safetensors, .pt, .pth, .ckpt or "
        ".npz file, or the index.json of shards."
    )


def _read_shards(index: Path) -> tuple[str, State, str]:
    with reading(index, "an index of shards"):
        places = dict(json.loads(index.read_text(encoding="utf-8-sig"))["weight_map"])
        shards = sorted(set(places.values()))
        if outside := [s for s in shards if Path(s).name != s or s.lower().endswith(".json")]:
            raise InputError(f"{index}: names {some(outside, 3)}. List only shards beside it.")
    tensors: State = {}
    digest = hashlib.sha256()
    for shard in shards:
        _, shard_tensors, shard_digest = _read_file(index.with_name(shard))
        tensors |= shard_tensors
        digest.update(shard_digest.encode())
    if missing := [name for name in places if name not in tensors]:
        raise InputError(f"{index}: its shards lack {some(missing, 3)}. Copy all of them again.")
    return f"{len(shards)} shards", tensors, digest.hexdigest()
