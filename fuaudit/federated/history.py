"""What the server saw in each round."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from fuaudit.data.tensors import load_tensors, save_tensors
from fuaudit.errors import InputError
from fuaudit.files import sha256
from fuaudit.models.state import State, on_device


@dataclass(frozen=True)
class Round:
    """The global model after a round, and how it came about. Round 0 is the initial model."""

    model: State
    clients: list[int]
    weights: Tensor
    """Each participant's share of the aggregate."""
    updates: State
    """Each participant's local model minus the previous global model, stacked."""


class History(Protocol):
    """Rounds by number. A plain list serves for shadows, which never touch the disk."""

    def __len__(self) -> int: ...
    def __getitem__(self, number: int, /) -> Round: ...
    def append(self, latest: Round, /) -> None: ...


class StoredHistory:
    """One safetensors file per round, read a round at a time and checked against its hash."""

    def __init__(self, folder: Path, hashes: list[str], device: torch.device) -> None:
        self.folder, self.hashes, self.device = folder, hashes, device

    def __len__(self) -> int:
        return len(self.hashes)

    def __iter__(self) -> Iterator[Round]:
        return (self[number] for number in range(len(self)))

    def _path(self, number: int) -> Path:
        return self.folder / f"round-{number:04}.safetensors"

    def __getitem__(self, number: int) -> Round:
        path = self._path(number)
        if not path.exists() or sha256(path) != self.hashes[number]:
            raise InputError(
                f"{path}: this round of the history is missing or damaged. Restore it, or use a "
                "method that needs no history, such as retrain."
            )
        tensors = on_device(load_tensors(path), self.device)

        def under(prefix: str) -> State:
            return {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}

        clients = tensors["clients"].tolist()
        return Round(under("model/"), clients, tensors["weights"], under("update/"))

    def append(self, latest: Round) -> None:
        tensors = {"clients": torch.tensor(latest.clients, dtype=torch.int64)}
        tensors["weights"] = latest.weights
        tensors |= {f"model/{name}": tensor for name, tensor in latest.model.items()}
        tensors |= {f"update/{name}": tensor for name, tensor in latest.updates.items()}
        path = self._path(len(self))
        save_tensors(path, tensors)
        self.hashes.append(sha256(path))
