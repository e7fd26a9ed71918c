"""Planning a new run, and training it."""

import shutil
import time
from pathlib import Path
from typing import Any

import pandas as pd
from rich.filesize import decimal

from fuaudit import progress
from fuaudit.arguments import Arguments
from fuaudit.data.bundled import SAMPLES
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import fit_encoding
from fuaudit.data.named import read_named
from fuaudit.data.partitions import Role, split_data
from fuaudit.data.tables import UNLABELLED
from fuaudit.errors import InputError, some
from fuaudit.files import SETTINGS_FILE, write_whole
from fuaudit.models.builtin import MODELS
from fuaudit.models.state import non_finite, size_in_bytes
from fuaudit.runs.folder import BEFORE, FORMAT, PRIVATE, check_unused, keep_private, locked
from fuaudit.runs.manifest import Manifest
from fuaudit.runs.resuming import Unfinished, was_written_by_training
from fuaudit.runs.roster import Roster
from fuaudit.runs.run import SHARING, Run
from fuaudit.runs.run_data import serialised
from fuaudit.schema import Versioned
from fuaudit.seeds import new_secret
from fuaudit.settings import DataOptions, ModelOptions, Settings, TrainingOptions
from fuaudit.settings_file import relative_to, with_paths
from fuaudit.simulation.defenses import Specs, parse_defenses, training_options
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.simulation.families import family_of
from fuaudit.simulation.families.base import Family
from fuaudit.simulation.federated.fedavg import Scheme
from fuaudit.simulation.federated.privacy import Guarantee, guarantee
from fuaudit.simulation.federated.schemes import parse_scheme
from fuaudit.usercode import names_code

LARGE_HISTORY = 10**9
OTHER_RATES = {"sgd": 0.1, "adam": 1e-3, "adamw": 1e-3}


class TrainResult(Versioned):
    before: Path
    sha256: str
    data: str
    model: str
    measure: str
    """What the two accuracies measure."""
    clients: int
    rounds: int
    records: dict[str, int]
    train_accuracy: float
    test_accuracy: float
    seconds: float
    privacy: Guarantee | None


def train_new(defense: Specs, arguments: Arguments) -> TrainResult:
    arguments = arguments.including(**training_options(parse_defenses(defense, "training")))
    with locked(arguments.folder):
        return train_run(plan_run(arguments))


def plan_run(arguments: Arguments) -> Run:
    """Check everything and share out the data. Nothing is written."""
    _check_unused(folder := arguments.folder, arguments.force)
    settings, held = arguments.settings, arguments.objects
    if unused := settings.for_external_pairs():
        raise InputError(
            f"{arguments.config or folder / SETTINGS_FILE}: sets {some(sorted(unused))}, which a "
            "run cannot use. Remove that, or keep the run in another folder."
        )
    if "model" in held:
        raise InputError("A run must be able to rebuild its model. Name it as file.py:callable.")
    source = held.get("data", settings.data.source)
    family, sample = family_of(settings.model.name), "data" not in held and SAMPLES.get(source)
    goes_without = family and not family.needs_labels and not sample
    data = read_named(
        source, settings.data.label or (UNLABELLED if goes_without else None), "the data"
    )
    is_table = isinstance(data.features, pd.DataFrame)
    encoding = (family.fit_encoding if family else fit_encoding)(data, settings.data.drop)

    training = _as_heeded_by(family, settings.training, data) if family else settings.training
    share = family.train_share if family else 0.5
    size = training.train_size or (sample.train_size if sample else int(share * len(data)))
    split = split_data(data, training.partition, training.clients, size, training.seed)
    model = settings.model.name or ("text" if encoding.is_text else "mlp")
    if model.partition(":")[0] in MODELS and encoding.is_text != model.startswith("text"):
        raise InputError(
            f"{data.name}: --model text and text-mlp, and no others, take one column of free text."
        )
    training = _with_optimizer(
        model, training.under({"train_size": size, "clients": len(split.clients())})
    )
    parse_scheme(training.scheme)
    training = training.under({"scheme": training.scheme.lower()})
    named = {"source": settings.data.source, "label": data.labels.name if is_table else None}
    stored = Settings(
        data=DataOptions().under(named | {"drop": settings.data.drop}),
        model=ModelOptions().under({"name": model}),
        training=training,
    )
    stored = with_paths(stored, relative_to(folder))
    copy = f"{PRIVATE}/data.{'parquet' if is_table else 'npz'}"
    is_copied = "data" in held or names_code(source)
    manifest = Manifest(
        data=stored.data.under({"source": copy if is_copied else None}),
        model=stored.model,
        training=training,
        encoding=encoding,
        client_names=split.names,
        trained_in_format=FORMAT,
        secret=new_secret() if training.epsilon or training.update_noise else 0,
    )
    return Run(folder, manifest, data, split, resolve_device(arguments.device), Roster.of(data))


def _check_unused(folder: Path, force: bool) -> None:
    remedy = "Use another --dir, or --force to replace it."
    check_unused(folder, force or was_written_by_training(folder), remedy)


def train_if_new(run: Run, force: bool) -> None:
    """For a command that otherwise changes nothing, and so holds no lock."""
    if not run.manifest.before_sha256:
        with locked(run.folder):
            _check_unused(run.folder, force)
            train_run(run)


def _as_heeded_by(
    family: type[Family[Any]], training: TrainingOptions, data: Dataset
) -> TrainingOptions:
    only, given = family.partition(data), training.given()
    unheeded = given.keys() - SHARING - {*family.training}
    unheeded |= {"partition"} if only and given.get("partition", only) != only else set()
    if unheeded:
        options = some(f"--{name.replace('_', '-')}" for name in sorted(unheeded))
        raise InputError(f"--model {family.family}: has no use for {options}. Leave that out.")
    return training.under(
        {"rounds": 1, "epochs": 1} | family.training | given | {"partition": only}
    )


def _with_optimizer(model: str, training: TrainingOptions) -> TrainingOptions:
    usual = MODELS.get(model.partition(":")[0], MODELS["resnet18"])
    optimizer = training.given().get("optimizer", "sgd" if training.momentum else usual.optimizer)
    lr = usual.lr if optimizer == usual.optimizer else OTHER_RATES[optimizer]
    lr = round(lr * (1 - training.momentum), 6)
    return training.under({"optimizer": optimizer, "lr": training.lr or lr})


def train_run(run: Run) -> TrainResult:
    """The caller holds the folder's lock."""
    learner, unfinished = run.learner, Unfinished(run)
    federation, left = run.federation, 1 - max(0, unfinished.rounds) / run.federation.rounds
    _check_room(run, left)
    keep_private(run.folder)
    if left < 1:
        progress.note(f"Going on from round {unfinished.rounds} of an interrupted training.")
    with progress.stage("Training the federation", len(federation.rows) * federation.epochs * left):
        started = time.perf_counter()
        (before,) = learner.run([unfinished.program()])
        seconds = time.perf_counter() - started
    if non_finite(before):
        raise InputError(
            f"Training on {run.data.name} diverged to NaN weights. Give an --lr below "
            f"{federation.recipe.lr}, or scale the inputs."
        )
    if run.manifest.holds_data:
        write_whole(run.folder / run.manifest.data.source, serialised(run.data))
    unfinished.finish(before)
    return TrainResult(
        before=run.folder / BEFORE,
        sha256=run.manifest.before_sha256,
        data=run.data.name,
        model=learner.name,
        measure=learner.measure,
        clients=len(federation.clients),
        rounds=federation.rounds,
        records={role.name.lower(): len(run.split.rows(role)) for role in Role},
        train_accuracy=learner.utility(before, federation.rows),
        test_accuracy=learner.utility(before, run.split.rows(Role.HOLDOUT)),
        seconds=seconds,
        privacy=guarantee(
            [federation], "the before model" + " and its history" * bool(federation.recipe.clip)
        ),
    )


def _check_room(run: Run, share: float) -> None:
    """For that share of the history."""
    federation, level = run.federation, run.manifest.training.history
    if isinstance(run.learner, Family):
        per_round = run.learner.kept_per_round(federation)
    elif level != "none" and federation.scheme.name == Scheme.name:
        updates = len(federation.clients) * federation.participation * (level == "updates")
        per_round = round((1 + updates) * size_in_bytes(run.engine.module.state_dict()))
    else:
        return
    needed, free = round(share * federation.rounds * per_round), shutil.disk_usage(run.folder).free
    if needed > free:
        raise InputError(
            f"{run.folder.resolve()}: the history would take {decimal(needed)}, and "
            f"{decimal(free)} are free. Train with fewer --rounds or --clients, or with "
            "--history globals or none."
        )
    if needed > LARGE_HISTORY:
        progress.note(f"The history will take {decimal(needed)} of the {decimal(free)} free.")
