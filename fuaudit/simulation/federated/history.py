"""What the server saw in each round."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

import torch
from torch import Tensor

from fuaudit.data.tensors import load_tensors, save_tensors
from fuaudit.errors import InputError
from fuaudit.files import sha256
from fuaudit.models.state import State, on_device

Level = Literal["none", "globals", "updates"]


@dataclass(frozen=True)
class Round:
    """The global model after a round, and how it came about. Round 0 is the initial model."""

    model: State
    clients: list[int]
    weights: Tensor
    """Each participant's share of the aggregate."""
    updates: State
    """Each participant's local model minus the previous global model, stacked."""
    extras: State = field(default_factory=dict)
    """What a training scheme keeps for itself, or what is left of updates that were dropped."""

    @classmethod
    def without_clients(cls, model: State) -> "Round":
        return cls(model, [], torch.zeros(0), {})

    @property
    def gaps(self) -> Tensor:
        """How far each participant's weight matrices lie from the aggregate's."""
        if "gaps" in self.extras:
            return self.extras["gaps"]
        flat = [update.flatten(1) for update in self.updates.values() if update.ndim > 2]
        squares = [(u - self.weights.to(u) @ u).square().sum(1).cpu() for u in flat]
        return sum(squares, torch.zeros(len(self.clients))).sqrt()

    def update_of(self, client: int) -> State:
        return {name: u[self.clients.index(client)] for name, u in self.updates.items()}

    def share_of(self, client: int) -> float:
        return float(self.weights[self.clients.index(client)])

    def among(self, clients: Container[int]) -> "Round":
        """With only these participants, whose shares add up to 1 again."""
        kept = [at for at, client in enumerate(self.clients) if client in clients]
        updates = {name: update[kept] for name, update in self.updates.items()}
        shares = self.weights[kept] / self.weights[kept].sum()
        return Round(self.model, [self.clients[at] for at in kept], shares, updates)

    def kept(self, level: Level) -> "Round | None":
        """What a history of this level stores of it."""
        if level == "updates" or self.extras:
            return self
        if level == "globals":
            return replace(self, updates={}, extras={"gaps": self.gaps})
        return None


class Listener(Protocol):
    def append(self, latest: Round, /) -> None: ...


class History(Protocol):
    """Rounds by number."""

    def __len__(self) -> int: ...
    def __getitem__(self, number: int, /) -> Round: ...


class MemoryHistory:
    """Rounds that never touch the disk, such as a shadow's. They may follow on from `earlier`."""

    def __init__(self, level: Level, earlier: History = ()) -> None:
        self.level, self.earlier = level, earlier
        self.rounds: list[Round] = []

    def __len__(self) -> int:
        return len(self.earlier) + len(self.rounds)

    def __getitem__(self, number: int) -> Round:
        first = len(self.earlier)
        return self.earlier[number] if number < first else self.rounds[number - first]

    def append(self, latest: Round) -> None:
        if kept := latest.kept(self.level):
            self.rounds.append(kept)


class StoredHistory:
    """One safetensors file per round, read a round at a time and checked against its hash."""

    def __init__(
        self, folder: Path, hashes: list[str], device: torch.device, level: Level = "updates"
    ) -> None:
        self.folder, self.hashes, self.device, self.level = folder, hashes, device, level

    def __len__(self) -> int:
        return len(self.hashes)

    def path(self, number: int) -> Path:
        return self.folder / f"round-{number:04}.safetensors"

    def __getitem__(self, number: int) -> Round:
        path = self.path(number)
        if not path.exists() or sha256(path) != self.hashes[number]:
            raise InputError(
                f"{path}: this round of the history is missing or damaged. Restore it, or use a "
                "method that needs no history, such as retrain."
            )
        tensors = on_device(load_tensors(path), self.device)

        def under(prefix: str) -> State:
            return {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}

        clients, weights = tensors["clients"].tolist(), tensors["weights"].cpu()
        return Round(under("model/"), clients, weights, under("update/"), under("extra/"))

    def append(self, whole: Round) -> None:
        if not (latest := whole.kept(self.level)):
            return
        tensors = {"clients": torch.tensor(latest.clients, dtype=torch.int64)}
        tensors["weights"] = latest.weights
        tensors |= {f"model/{name}": tensor for name, tensor in latest.model.items()}
        tensors |= {f"update/{name}": tensor for name, tensor in latest.updates.items()}
        tensors |= {f"extra/{name}": tensor for name, tensor in latest.extras.items()}
        path = self.path(len(self))
        save_tensors(path, tensors)
        self.hashes.append(sha256(path))


def rounds_of(history: History, interval: int = 1) -> Iterator[tuple[int, Round]]:
    """The rounds of training with their numbers, one in memory at a time."""
    return ((number, history[number]) for number in range(1, len(history), interval))
