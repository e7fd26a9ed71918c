"""A federation that trained elsewhere, as its server saw it. The records stay with the clients."""

from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import Field

from fuaudit.data.tensors import save_tensors
from fuaudit.errors import InputError, some
from fuaudit.federated.folder import (
    BEFORE,
    HISTORY,
    RECORDING,
    Contents,
    check_unused,
    keep_private,
)
from fuaudit.federated.history import Round, StoredHistory
from fuaudit.files import SETTINGS_FILE
from fuaudit.models.state import State, differences, moved, squared_distance
from fuaudit.settings import TrainingOptions
from fuaudit.settings_file import write_settings

# Averaging in another order, or in half precision, rounds differently.
ROUNDING = 4


class Recording(Contents):
    file = RECORDING

    strategy: str
    sizes: dict[str, float] = Field(default_factory=dict)
    """What each client last weighed, by its name. Its place here is its number in the history."""
    obstacle: str | None = None
    """Why the history cannot take a client out again."""


class Recorder:
    """After every round, the folder is whole and ready for use."""

    def __init__(self, folder: Path, strategy: str, recipe: TrainingOptions) -> None:
        check_unused(folder, False, "Record in another folder.")
        self.folder, self.recipe, self.recording = folder, recipe, Recording(strategy=strategy)
        self.history = StoredHistory(
            folder / HISTORY, self.recording.history_sha256, torch.device("cpu")
        )
        self.model: State = {}
        self.joined = 0

    def begin_round(self, sent: State) -> None:
        if not self.model:
            keep_private(self.folder)
            self.model = sent
            self.history.append(Round(sent, [], torch.zeros(0), {}))
        elif not _is_close(self._fitting("the server", sent), self.model):
            self._note("the server changed the model between rounds")

    def end_round(self, replies: Mapping[str, tuple[State, float]], result: State | None) -> None:
        """`replies` has the model and weight of each client that answered. Without a `result`,
        the round was given up."""
        latest = Round(self.model, [], torch.zeros(0), {})
        if result is not None:
            latest = self._round(replies, self._fitting("the strategy", result))
        self.history.append(latest)
        self.model, self.joined = latest.model, self.joined + len(latest.clients)
        if sizes := self.recording.sizes:
            save_tensors(self.folder / BEFORE, self.model)
            rounds = len(self.history) - 1
            seen = {
                "clients": len(sizes),
                "rounds": rounds,
                "participation": max(0.001, round(self.joined / len(sizes) / rounds, 3)),
                # Flower's weights are record counts by custom.
                "train_size": round(sum(sizes.values())) if min(sizes.values()) > 1 else None,
            }
            write_settings(self.folder / SETTINGS_FILE, {"training": seen | self.recipe.given()})
            self.recording.write(self.folder)

    def _round(self, replies: Mapping[str, tuple[State, float]], result: State) -> Round:
        sizes = self.recording.sizes
        sizes.update({name: size for name, (_, size) in replies.items()})
        numbers = {name: number for number, name in enumerate(sizes)}
        models = [self._fitting(f"client {name}", own) for name, (own, _) in replies.items()]
        updates = differences(models, self.model) if models else {}
        weights = torch.tensor([float(sizes[name]) for name in replies])
        weights /= weights.sum()
        if not _is_close(moved(self.model, updates, weights), result):
            self._note(f"{self.recording.strategy} does more than average the clients' models")
        if len(models) > 1 and not any(_distance(own, models[0]) for own in models[1:]):
            self._note("all the clients' models were the same, as under secure aggregation")
        return Round(result, [numbers[name] for name in replies], weights, updates)

    def _fitting(self, sender: str, state: State) -> State:
        """In the first model's types: averaging turns counters into floats."""
        shapes = [{name: t.shape for name, t in own.items()} for own in (state, self.model)]
        if odd := sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()}):
            raise InputError(
                f"{self.folder}: the model of {sender} differs from the first one in "
                f"{some(odd, 3)}. Only a federation that exchanges whole models can be recorded."
            )
        return {name: state[name].to(own.dtype) for name, own in self.model.items()}

    def _note(self, obstacle: str) -> None:
        self.recording.obstacle = self.recording.obstacle or obstacle


def _distance(first: State, second: State) -> float:
    return squared_distance({k: t for k, t in first.items() if t.is_floating_point()}, second)


def _is_close(first: State, second: State) -> bool:
    return all(
        (own - second[name]).float().norm()
        <= ROUNDING * torch.finfo(own.dtype).eps * (1 + own.float().norm())
        for name, own in first.items()
        if own.is_floating_point()
    )
