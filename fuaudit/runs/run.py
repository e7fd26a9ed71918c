"""A run: one federation, its data, and the folder that records them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from fuaudit.arrays import Rows, by_group
from fuaudit.data.dataset import Dataset
from fuaudit.data.partitions import Role, Split
from fuaudit.data.tensors import save_tensors
from fuaudit.errors import InputError
from fuaudit.files import SETTINGS_FILE, sha256, write_whole
from fuaudit.models.architecture import has_batch_norm
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.outputs import reading_logits
from fuaudit.models.specs import for_data
from fuaudit.models.state import State
from fuaudit.options import RECIPE
from fuaudit.runs.folder import BEFORE, FORMAT, HISTORY, SPLIT
from fuaudit.runs.ledger import Ledger
from fuaudit.runs.manifest import Manifest
from fuaudit.runs.roster import Roster
from fuaudit.runs.run_data import read_run_data
from fuaudit.seeds import new_secret
from fuaudit.settings import Settings, TrainingOptions
from fuaudit.settings_file import write_settings
from fuaudit.simulation.engine.engine import Engine, engine_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Recipe
from fuaudit.simulation.families import family_of, options_of
from fuaudit.simulation.families.base import Family
from fuaudit.simulation.federated.fedavg import Federation, Scheme
from fuaudit.simulation.federated.history import StoredHistory
from fuaudit.simulation.federated.own_training import OwnTraining
from fuaudit.simulation.federated.privacy import protected
from fuaudit.simulation.federated.schemes import parse_scheme
from fuaudit.usercode import names_code, running, same_code

SHARING = {"clients", "partition", "train_size", "seed"}


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Manifest
    data: Dataset
    split: Split
    device: torch.device
    roster: Roster

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.folder)

    @cached_property
    def erased(self) -> Rows:
        """The training rows that are no longer in the data. All of them have been unlearned."""
        return np.flatnonzero(self.split.erased & (self.split.role == Role.TRAIN))

    @property
    def engine(self) -> Engine:
        return engine_of(self.learner)

    @property
    def usual_request(self) -> str:
        if isinstance(self.learner, Family):
            return self.learner.usual_request(self.split)
        return self.split.request_for(min(self.federation.clients))

    @cached_property
    def learner(self) -> Learner:
        encoding = self.manifest.encoding
        records = encoding.encode(self.data)
        model = str(self.manifest.settings(self.folder).model.name)
        if kind := family_of(model):
            family = kind(options_of(kind, model), encoding, records, self.split.rows(Role.TRAIN))
            family.shared_out(len(self.federation.clients))
            return family
        architecture = for_data(model, records.shape, len(encoding.classes))
        misfit = f"{self.data.name}: its records do not fit {model}"
        with running(misfit, "Choose another --model."):
            architecture = reading_logits(architecture, records.x[:2], len(encoding.classes))
        is_plain = self.manifest.training.scheme == Scheme.name
        is_private = bool(self.manifest.training.epsilon)
        if is_private and (has_batch_norm(architecture.template) or not is_plain):
            raise InputError(
                "Differential privacy needs plain FedAvg, and a model without BatchNorm, whose "
                "statistics would escape it. Choose another --model or scheme."
            )
        return Engine(self.federation.scheme.architecture(architecture), records, self.device)

    @cached_property
    def federation(self) -> Federation:
        return self.federation_under(self.manifest.training)

    def federation_under(self, training: TrainingOptions) -> Federation:
        spare, is_family = self.split.rows(Role.SHADOW), family_of(self.manifest.model.name)
        plain = Federation(
            self.split.clients(),
            recipe_of(training),
            training.rounds,
            training.seed,
            training.participation,
            server=self.split.rows(Role.SERVER),
            spare=by_group(spare, self.split.client[spare]),
            scheme=OwnTraining() if is_family else parse_scheme(training.scheme),
        )
        return protected(plain, training, self.manifest.secret)

    def under(self, options: Mapping[str, Any]) -> "Run":
        """The same data and clients, to be trained in another way. It has no files of its own."""
        changes = {
            "training": self.manifest.training.under(options),
            "is_purged": False,
            "secret": new_secret(),
            "trained_in_format": FORMAT,
        }
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    @cached_property
    def history(self) -> StoredHistory:
        hashes, kept = self.manifest.history_sha256, self.manifest.training.history
        return StoredHistory(self.folder / HISTORY, hashes, self.learner.device, kept)

    def before(self) -> State:
        path = self.folder / BEFORE
        if sha256(path) != self.manifest.before_sha256:
            raise InputError(
                f"{path}: is damaged, or not the model that this run made. Restore it."
            )
        return self.learner.load(read_checkpoint(path))

    def resume(self, history_sha256: list[str], secret: int) -> None:
        self.manifest.history_sha256[:], self.manifest.secret = history_sha256, secret
        # The cached federation was made with another secret.
        vars(self).pop("federation", None)

    def finish(self, before: State) -> None:
        """The manifest goes last: a folder without one holds no run."""
        split = {"client": self.split.client.astype(np.int32), "role": self.split.role}
        write_whole(self.folder / SPLIT, safetensors.numpy.save(split))
        sections: dict[str, Any] = self.manifest.model_dump(include={"data", "model", "training"})
        if not self.manifest.training.epsilon:
            del sections["training"]["privacy_unit"], sections["training"]["clip"]
        if kind := family_of(self.manifest.model.name):
            heeded = SHARING | {*kind.training}
            sections["training"] = {k: v for k, v in sections["training"].items() if k in heeded}
        write_settings(self.folder / SETTINGS_FILE, sections)
        self.roster.write(self.folder)
        save_tensors(self.folder / BEFORE, before)
        self.manifest.split_sha256 = sha256(self.folder / SPLIT)
        self.manifest.before_sha256 = sha256(self.folder / BEFORE)
        self.manifest.write(self.folder)


def recipe_of(training: TrainingOptions) -> Recipe:
    return Recipe(**training.model_dump(include={*RECIPE}))


def open_run(folder: Path, settings: Settings, device: torch.device) -> Run:
    """`settings` may say where the data has moved to, and must name the run's user code, if any."""
    manifest = Manifest.read(folder)
    stored = manifest.settings(folder)
    model = str(stored.model.name)
    if names_code(model) and not same_code(model, settings.model.name):
        raise InputError(f"{folder}: this run's model is your own code. Name it: --model '{model}'")
    found = read_run_data(folder, manifest, settings.data.given().get("source"))
    return Run(folder, found.manifest, found.data, found.split, device, found.roster)
