"""A run: one federation, its data, and the folder that records them."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from pydantic import BaseModel

from fuaudit.data.bundled import SAMPLES
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import Encoding
from fuaudit.data.partitions import Split
from fuaudit.data.readers import read_data
from fuaudit.engine.engine import Engine
from fuaudit.engine.task import Recipe
from fuaudit.errors import InputError, reading
from fuaudit.federated.fedavg import Federation
from fuaudit.federated.history import StoredHistory
from fuaudit.files import sha256, write_whole
from fuaudit.models.builtin import builtin
from fuaudit.models.checkpoints import load_checkpoint, save_tensors
from fuaudit.models.state import State
from fuaudit.settings import (
    FORMAT,
    SETTINGS_FILE,
    DataOptions,
    ModelOptions,
    TrainingOptions,
    settings_in,
    write_settings,
)

BEFORE = "before.safetensors"
AFTER = "after.safetensors"
HISTORY = "history"
PRIVATE = "private"
MANIFEST = f"{PRIVATE}/run.json"
SPLIT = f"{PRIVATE}/split.safetensors"


class Manifest(BaseModel):
    """What was really trained. Users edit `fuaudit.toml`, so it cannot vouch for that."""

    format: int = FORMAT
    data: DataOptions
    model: ModelOptions
    training: TrainingOptions
    encoding: Encoding
    client_names: list[str]
    data_sha256: str
    split_sha256: str = ""
    before_sha256: str = ""
    history_sha256: list[str] = []


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Manifest
    data: Dataset
    split: Split
    device: torch.device

    @cached_property
    def engine(self) -> Engine:
        encoding = self.manifest.encoding
        records = encoding.encode(self.data)
        architecture = builtin(self.manifest.model.name, records.shape, len(encoding.classes))
        return Engine(architecture, records, self.device)

    @cached_property
    def federation(self) -> Federation:
        training = self.manifest.training
        return Federation(self.split.clients(), recipe_of(training), training.rounds, training.seed)

    @cached_property
    def history(self) -> StoredHistory:
        return StoredHistory(self.folder / HISTORY, self.manifest.history_sha256, self.device)

    def before(self) -> State:
        path = self.folder / BEFORE
        if sha256(path) != self.manifest.before_sha256:
            raise InputError(
                f"{path}: is damaged, or not the model that this run made. Restore it."
            )
        return load_checkpoint(path, self.engine.architecture, self.device)

    def start(self) -> None:
        """Both folders tell of individual records, so they stay out of version control."""
        for name in (PRIVATE, HISTORY):
            if not (self.folder / name / ".gitignore").exists():
                write_whole(self.folder / name / ".gitignore", "*\n")

    def finish(self, before: State) -> None:
        """The manifest goes last: a folder without one holds no run."""
        split = {"client": self.split.client.astype(np.int32), "role": self.split.role}
        write_whole(self.folder / SPLIT, safetensors.numpy.save(split))
        sections: dict[str, Any] = self.manifest.model_dump(include={"data", "model", "training"})
        sections["limits"] = settings_in(self.folder).limits.model_dump()
        write_settings(self.folder / SETTINGS_FILE, sections)
        save_tensors(self.folder / BEFORE, before)
        self.manifest.split_sha256 = sha256(self.folder / SPLIT)
        self.manifest.before_sha256 = sha256(self.folder / BEFORE)
        write_whole(self.folder / MANIFEST, self.manifest.model_dump_json(indent=1))


def recipe_of(training: TrainingOptions) -> Recipe:
    return Recipe(**training.model_dump(include=set(Recipe.__dataclass_fields__)))


def holds_run(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def stored_source(source: str, folder: Path) -> str:
    """A path is kept relative to the run, so that the two can move together."""
    if source in SAMPLES:
        return source
    relative = Path(os.path.relpath(Path(source).resolve(), folder.resolve())).as_posix()
    return f"./{relative}" if relative in SAMPLES else relative


def located_source(source: str, folder: Path) -> str:
    return source if source in SAMPLES else str(folder / source)


def read_manifest(folder: Path) -> Manifest:
    class Version(BaseModel):
        format: int

    path = folder / MANIFEST
    with reading(path, "a run's manifest", "Restore it, or train again in another --dir."):
        text = path.read_bytes()
        if (found := Version.model_validate_json(text).format) != FORMAT:
            raise InputError(
                f"{path}: has format {found}, and this fuaudit reads {FORMAT}. Upgrade it."
            )
        return Manifest.model_validate_json(text)


def open_run(folder: Path, options: DataOptions, device: torch.device) -> Run:
    """`options` come from the settings, and may say where the data has moved to."""
    manifest = read_manifest(folder)
    source = options.given().get("source", manifest.data.source)
    data = read_data(located_source(source, folder), manifest.data.label)
    if data.sha256 != manifest.data_sha256:
        raise InputError(
            f"{data.name}: is not the data that this run trained on. Restore it, or point "
            f"data.source in {folder / SETTINGS_FILE} at an unchanged copy."
        )
    if sha256(folder / SPLIT) != manifest.split_sha256:
        raise InputError(f"{folder / SPLIT}: is damaged. Restore it, or train again elsewhere.")
    stored = safetensors.numpy.load_file(folder / SPLIT)
    split = Split(stored["client"].astype(np.int64), stored["role"], manifest.client_names)
    return Run(folder, manifest, data, split, device)
