"""`fuaudit train`."""

import io
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
from pydantic import Field

from fuaudit import progress
from fuaudit.data.bundled import SAMPLES
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import fit_encoding
from fuaudit.data.partitions import Role, split_data
from fuaudit.data.readers import Source, read_data
from fuaudit.engine.devices import resolve_device
from fuaudit.errors import InputError, pick
from fuaudit.federated.fedavg import fedavg
from fuaudit.federated.run import (
    BEFORE,
    PRIVATE,
    Manifest,
    Run,
    holds_run,
    located_source,
    stored_source,
)
from fuaudit.files import PathLike, write_whole
from fuaudit.models.builtin import MODELS
from fuaudit.models.state import non_finite
from fuaudit.schema import Result
from fuaudit.settings import Settings, TrainingOptions, settings_in

ADAM_LR = 1e-3


class TrainArguments(TypedDict, total=False):
    """What is left out comes from the folder's `fuaudit.toml`, or else has its default."""

    data: Source | None
    label: str | None
    drop: Sequence[str] | None
    model: str | None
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
    seed: int | None


class TrainResult(Result):
    schema_version: int = Field(default=1, serialization_alias="schema")
    before: Path
    sha256: str
    data: str
    model: str
    clients: int
    rounds: int
    records: dict[str, int]
    train_accuracy: float
    test_accuracy: float
    seconds: float


def train(
    *,
    dir: PathLike = ".",
    device: str = "auto",
    force: bool = False,
    **arguments: Unpack[TrainArguments],
) -> TrainResult:
    """Train a federation, and write `before.safetensors`, its history and `fuaudit.toml`."""
    return train_run(plan_run(Path(dir), arguments, device, force))


def with_arguments(settings: Settings, arguments: TrainArguments) -> Settings:
    """All but the data's source, which is a path from the caller's folder and not the run's."""
    given: dict[str, Any] = dict(arguments)
    given.pop("data", None)
    return settings.under(
        {
            "data": settings.data.under({key: given.pop(key, None) for key in ("label", "drop")}),
            "model": settings.model.under({"name": given.pop("model", None)}),
            "training": settings.training.under(given),
        }
    )


def plan_run(folder: Path, arguments: TrainArguments, device: str, force: bool) -> Run:
    """Check everything and share out the data. Nothing is written."""
    if holds_run(folder):
        raise InputError(
            f"{folder}: already holds a run, which is never retrained. Use another --dir."
        )
    if (folder / BEFORE).exists() and not force:
        raise InputError(f"{folder / BEFORE}: exists. Use another --dir, or --force to replace it.")
    settings = with_arguments(settings_in(folder), arguments)
    source = arguments.get("data")
    if source is None:
        source = located_source(settings.data.source, folder)
    data = read_data(source, settings.data.label)
    is_table = isinstance(data.features, pd.DataFrame)
    if isinstance(source, pd.DataFrame | tuple):
        kept_at = f"{PRIVATE}/data.{'parquet' if is_table else 'npz'}"
    else:
        kept_at = stored_source(str(source), folder)

    training = settings.training
    default_size = SAMPLES[kept_at].train_size if kept_at in SAMPLES else len(data) // 2
    size = training.train_size or default_size
    encoding = fit_encoding(data, settings.data.drop)
    split = split_data(data, training.partition, training.clients, size, training.seed)
    lr = training.lr or _default_lr(settings.model.name, training)
    manifest = Manifest(
        data=settings.data.under(
            {"source": kept_at, "label": data.labels.name if is_table else None}
        ),
        model=settings.model,
        training=training.under({"train_size": size, "clients": len(split.clients()), "lr": lr}),
        encoding=encoding,
        client_names=split.names,
        data_sha256=data.sha256,
    )
    return Run(folder, manifest, data, split, resolve_device(device))


def _default_lr(model: str, training: TrainingOptions) -> float:
    if training.optimizer != "sgd":
        return ADAM_LR
    return round(pick(MODELS, model.partition(":")[0], "model").lr * (1 - training.momentum), 6)


def train_run(run: Run) -> TrainResult:
    engine, federation = run.engine, run.federation
    run.start()
    with progress.stage("Training the federation", len(federation.rows) * federation.epochs):
        started = time.perf_counter()
        program = fedavg(federation, engine.initial(federation.initial_seed), run.history)
        (before,) = engine.run([program])
        seconds = time.perf_counter() - started
    if non_finite(before):
        raise InputError(
            f"Training on {run.data.name} diverged to NaN weights. Give an --lr below "
            f"{federation.recipe.lr}, or scale the inputs."
        )
    source = run.manifest.data.source
    if source.startswith(f"{PRIVATE}/data."):
        write_whole(run.folder / source, _serialised(run.data))
    run.finish(before)
    return TrainResult(
        before=run.folder / BEFORE,
        sha256=run.manifest.before_sha256,
        data=run.data.name,
        model=run.manifest.model.name,
        clients=len(federation.clients),
        rounds=federation.rounds,
        records={role.name.lower(): len(run.split.rows(role)) for role in Role},
        train_accuracy=engine.accuracy(before, federation.rows),
        test_accuracy=engine.accuracy(before, run.split.rows(Role.HOLDOUT)),
        seconds=seconds,
    )


def _serialised(data: Dataset) -> bytes:
    """Data that came from memory, for later commands to read."""
    if isinstance(data.features, pd.DataFrame):
        return pd.concat([data.features, data.labels], axis=1).to_parquet()
    buffer = io.BytesIO()
    np.savez(buffer, x=data.features, y=np.array(data.labels.tolist()))
    return buffer.getvalue()
