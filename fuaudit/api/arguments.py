"""Keyword arguments that several functions share, and how they override `fuaudit.toml`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from fuaudit.data.readers import Source
from fuaudit.files import PathLike
from fuaudit.models.checkpoints import Weights
from fuaudit.models.specs import Model
from fuaudit.settings import Settings
from fuaudit.settings_file import read_settings, settings_in

# Each argument whose name is not that of its setting.
RENAMED = {"data": "source", "model": "name"}


class TrainArguments(TypedDict, total=False):
    """What is left out, or None, comes from `fuaudit.toml`, or else has its default."""

    data: Source | None
    label: str | None
    drop: Sequence[str] | None
    model: Model | None
    clients: int | None
    rounds: int | None
    partition: str | None
    train_size: int | None
    optimizer: str | None
    lr: float | None
    momentum: float | None
    weight_decay: float | None
    epochs: int | None
    batch_size: int | None
    participation: float | None
    scheme: str | None
    history: str | None
    seed: int | None


class UnlearnArguments(TrainArguments, total=False):
    """Besides the recipe, how a model that was trained elsewhere is read and fed."""

    classes: str | Sequence[str] | None
    columns: PathLike | None
    normalize: str | Sequence[Any] | None
    transform: str | Callable[..., Any] | None
    activation: str | None
    weights_key: str | None


FEEDING = sorted(UnlearnArguments.__annotations__.keys() - TrainArguments.__annotations__.keys())


class PairArguments(UnlearnArguments, total=False):
    """Besides the recipe, what describes a pair that was made elsewhere."""

    forget: Source | Sequence[str] | None
    shadow: Source | None
    retain: Source | None
    holdout: Source | None
    candidates: Source | None
    group: str | None
    init: Weights | None
    trainer: str | Callable[..., Any] | None


OBJECTS = {
    "data",
    "forget",
    "shadow",
    "retain",
    "holdout",
    "candidates",
    "model",
    "init",
    "transform",
    "trainer",
}


def settings_for(folder: Path, config: PathLike | None, arguments: Mapping[str, Any]) -> Settings:
    """The file's settings, before any argument overrides them."""
    if config:
        return read_settings(Path(config))
    return settings_in(folder, [value for value in arguments.values() if isinstance(value, str)])


def with_arguments(settings: Settings, arguments: Mapping[str, Any]) -> Settings:
    """Objects in memory, such as a data frame, have no place in settings: see `in_memory`."""
    held = in_memory(arguments)
    plain = {
        RENAMED.get(key, key): os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in arguments.items()
        if key not in held
    }
    if isinstance(plain.get("classes"), list | tuple):
        plain["classes"] = [str(name) for name in plain["classes"]]
    sections = {}
    for name in ("data", "model", "training"):
        section = getattr(settings, name)
        own = {key: plain.pop(key) for key in type(section).model_fields if key in plain}
        sections[name] = section.under(own)
    if plain:
        raise TypeError(f"unexpected keyword arguments: {', '.join(plain)}")
    return settings.under(sections)


def in_memory(arguments: Mapping[str, Any]) -> dict[str, Any]:
    def is_text(value: object) -> bool:
        if isinstance(value, list | tuple):
            return all(isinstance(item, str) for item in value)
        return value is None or isinstance(value, str | os.PathLike)

    return {key: value for key, value in arguments.items() if key in OBJECTS and not is_text(value)}
