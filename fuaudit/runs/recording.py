"""A federation that trained elsewhere, as its server saw it. The records stay with the clients."""

from collections.abc import Mapping
from math import sqrt
from pathlib import Path

import torch
from pydantic import Field

from fuaudit.arrays import Rows
from fuaudit.data.tensors import load_tensors, save_tensors
from fuaudit.errors import InputError, some
from fuaudit.files import SETTINGS_FILE
from fuaudit.models.state import State, differences, moved, squared_distance
from fuaudit.runs.folder import (
    BEFORE,
    HISTORY,
    RECORDING,
    Contents,
    check_unused,
    holds_recording,
    keep_private,
    locked,
)
from fuaudit.settings import TrainingOptions
from fuaudit.settings_file import write_settings
from fuaudit.simulation.federated.history import Round, StoredHistory

# Tolerance as a share of the weights' norm: averaging in another order rounds differently.
ROUNDING = 5e-7
# Tolerance as a share of a round's step, for half precision.
UNEXPLAINED = 0.02


class Recording(Contents):
    file = RECORDING

    strategy: str
    sizes: dict[str, float] = Field(default_factory=dict)
    """Each client's latest averaging weight, by name. Its position is its number in the history."""
    updates: int = 0
    obstacle: str | None = None
    """Why the history cannot take a client out again."""

    def record_count(self, clients: Rows) -> int:
        sizes = [*self.sizes.values()]
        return round(sum(sizes[client] for client in clients))


class Recorder:
    """After every round, the folder is whole and ready for use."""

    def __init__(
        self, folder: Path, strategy: str, recipe: TrainingOptions, may_resume: bool
    ) -> None:
        if may_resume and holds_recording(folder):
            self.recording = Recording.read(folder)
        else:
            check_unused(folder, False, "Record in another folder.")
            self.recording = Recording(strategy=strategy)
        self.folder, self.strategy, self.recipe = folder, strategy, recipe
        hashes = self.recording.history_sha256
        self.history = StoredHistory(folder / HISTORY, hashes, torch.device("cpu"))
        self.model: State = {}

    def begin_round(self, sent: State) -> None:
        if self.model:
            if not _is_close(self._fitting("the server", sent), self.model):
                self._note("the server changed the model between rounds")
        elif not self.recording.sizes:
            keep_private(self.folder)
            self.model = sent
            self.history.append(Round.without_clients(sent))
        else:
            self.model = self._resumed(sent)
            if not self.model or not _is_close(self._fitting("the server", sent), self.model):
                self.model = {}
                raise InputError(
                    f"{self.folder}: its history does not end with this model. Start from its "
                    f"{BEFORE}, or record in another folder."
                )

    def _resumed(self, sent: State) -> State:
        """The history's last model. A kill may have kept that from becoming the before model, and
        the server then plays the round again."""
        hashes, before = self.recording.history_sha256, self.folder / BEFORE
        if not hashes:
            return {}
        self.model = last = self.history[len(hashes) - 1].model
        is_saved = before.exists() and _is_close(load_tensors(before), last)
        if is_saved or _is_close(self._fitting("the server", sent), last):
            return last
        self.recording.updates -= len(self.history[len(hashes) - 1].clients)
        hashes.pop()
        return self.history[len(hashes) - 1].model

    def end_round(self, replies: Mapping[str, tuple[State, float]], result: State | None) -> None:
        """`replies` has the model and weight of each client that answered. Without a `result`,
        the round was given up."""
        with locked(self.folder):
            self._end_round(replies, result)

    def _end_round(self, replies: Mapping[str, tuple[State, float]], result: State | None) -> None:
        if holds_recording(self.folder) and Recording.read(self.folder).is_purged:
            raise InputError(f"{self.folder}: was purged meanwhile. Record in another folder.")
        latest = Round.without_clients(self.model)
        if result is not None:
            latest = self._round(replies, self._fitting("the strategy", result))
        self.history.append(latest)
        self.model = latest.model
        self.recording.updates += len(latest.clients)
        if sizes := self.recording.sizes:
            rounds = len(self.history) - 1
            seen = {
                "clients": len(sizes),
                "rounds": rounds,
                "participation": max(0.001, round(self.recording.updates / len(sizes) / rounds, 3)),
                # Flower's weights are record counts by custom.
                "train_size": round(sum(sizes.values())) if min(sizes.values()) > 1 else None,
            }
            write_settings(self.folder / SETTINGS_FILE, {"training": seen | self.recipe.given()})
            self.recording.write(self.folder)
            save_tensors(self.folder / BEFORE, self.model)

    def _round(self, replies: Mapping[str, tuple[State, float]], result: State) -> Round:
        sizes = self.recording.sizes
        sizes.update({name: size for name, (_, size) in replies.items()})
        numbers = {name: number for number, name in enumerate(sizes)}
        models = [self._fitting(f"client {name}", model) for name, (model, _) in replies.items()]
        updates = differences(models, self.model) if models else {}
        weights = torch.tensor([float(sizes[name]) for name in replies])
        weights /= weights.sum()
        start = _floats(self.model)
        mean = moved(start, _floats(updates), weights)
        if not _is_mean(mean, result, start, len(models)):
            self._note(
                f"{self.strategy} does more than average the models, or rounds them coarsely"
            )
        if len(models) > 1 and not any(_distance(model, models[0]) for model in models[1:]):
            self._note("all the clients' models were the same, as under secure aggregation")
        return Round(result, [numbers[name] for name in replies], weights, updates)

    def _fitting(self, sender: str, state: State) -> State:
        """In the first model's types: averaging turns counters into floats."""
        shapes = [{name: t.shape for name, t in model.items()} for model in (state, self.model)]
        if odd := sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()}):
            raise InputError(
                f"{self.folder}: the model of {sender} differs from the first one in "
                f"{some(odd, 3)}. Only a federation that exchanges whole models can be recorded."
            )
        return {name: state[name].to(tensor.dtype) for name, tensor in self.model.items()}

    def _note(self, obstacle: str) -> None:
        self.recording.obstacle = self.recording.obstacle or obstacle


def _floats(state: State) -> State:
    return {name: tensor.double() for name, tensor in state.items() if tensor.is_floating_point()}


def _distance(first: State, second: State) -> float:
    return sqrt(squared_distance(_floats(first), second))


def _is_near(first: State, second: State, rounding: float, start: State | None) -> bool:
    """Equal within `rounding` times the norm, plus a share of the step from `start`, if given."""
    length = _distance(first, {name: torch.zeros(()) for name in first})
    slack = UNEXPLAINED * _distance(first, start) if start else 0
    return _distance(first, second) <= rounding * length + slack


def _is_close(first: State, second: State) -> bool:
    return all(_is_near({name: t}, second, ROUNDING, None) for name, t in first.items())


def _is_mean(mean: State, result: State, start: State, clients: int) -> bool:
    """Checks each tensor apart, since BatchNorm's variances could dominate a joint norm. One that
    hardly moves is all rounding error, so only the matrices together must keep single precision."""
    matrices = {name: tensor for name, tensor in mean.items() if tensor.ndim > 1}
    ulps = max(4, clients / 2)
    return _is_near(matrices, result, ROUNDING, start) and all(
        _is_near({name: tensor}, result, ulps * torch.finfo(result[name].dtype).eps, start)
        for name, tensor in mean.items()
    )
