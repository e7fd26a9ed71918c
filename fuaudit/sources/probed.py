"""Reading the model and the records that a reconstruction is about."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from fuaudit.arguments import Arguments, with_keywords
from fuaudit.arrays import Rows
from fuaudit.data.named import read_named
from fuaudit.data.partitions import Role
from fuaudit.data.requests import is_request
from fuaudit.errors import InputError
from fuaudit.models.builtin import MODELS
from fuaudit.models.checkpoints import Checkpoint, Weights, read_checkpoint
from fuaudit.models.loading import misfits, weights_for
from fuaudit.models.state import on_device
from fuaudit.runs.folder import BEFORE, holds_run
from fuaudit.runs.manifest import Manifest
from fuaudit.runs.run import open_run
from fuaudit.settings import Settings
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.sources.run import gone_before, recorded_request
from fuaudit.sources.subject import Subject, subject_of


@dataclass(frozen=True)
class Probed:
    subject: Subject
    public: Rows
    true: Rows
    """The records behind a real update, if they are known. They serve only for scoring."""
    after: Checkpoint | None
    notes: list[str]


def read_probed(
    checkpoint: Weights, after: Weights | None, arguments: Arguments, seed: int
) -> Probed:
    is_path = isinstance(checkpoint, str | os.PathLike)
    name = str(checkpoint) if is_path and str(checkpoint).partition(":")[0] in MODELS else None
    settings = with_keywords(Settings(), arguments.keywords) if name else arguments.settings
    folder, held, place = arguments.folder, arguments.objects, resolve_device(arguments.device)
    key = settings.model.weights_key
    old = name or read_checkpoint(checkpoint, key)
    new = None if after is None else read_checkpoint(after, key, "after")
    has_data, terms = "data" in arguments.keywords, settings.data.forget
    of_run = isinstance(old, Checkpoint) and holds_run(folder) and _is_like_the_runs(old, folder)

    names_records = has_data or "forget" in held or not all(map(is_request, terms))
    if isinstance(old, Checkpoint) and of_run and not names_records:
        run = open_run(folder, settings, place)
        engine, encoding, true = run.engine, run.manifest.encoding, np.arange(0)
        if terms or (new and run.ledger.entry_of(new.sha256)):
            request, *_ = recorded_request(run, terms, old, new or old)
            true = np.setdiff1d(
                request.rows, np.union1d(gone_before(run, request, old), run.erased)
            )
        state = on_device(weights_for(engine.architecture, old), place)
        subject = Subject(
            engine.architecture, state, encoding.classes, engine.records, {}, encoding
        )
        return Probed(subject, run.split.rows(Role.SHADOW), true, new, old.notes)

    if len(terms) > 1 or any(map(is_request, terms)):
        raise InputError("--forget: outside a run, give the true records as one file.")
    sources = {
        "shadow": held.get("data", settings.data.source if has_data else settings.data.shadow),
        "forget": held.get("forget", next(iter(terms), None)),
    }
    if sources["shadow"] is None and sources["forget"] is not None:
        raise InputError(
            "--forget: needs --data too, for unseen records to compare each claim with."
        )
    parts = {
        role: read_named(source, settings.data.label, "the data")
        for role, source in sources.items()
        if source is not None
    }
    # A run's settings describe the run's own model, and no other that lies beside it.
    named = (
        settings.model.name if of_run or not holds_run(folder) else arguments.keywords.get("model")
    )
    model = held.get("model", named) or (
        checkpoint if isinstance(checkpoint, torch.nn.Module) else None
    )
    subject = subject_of(
        old, model, parts, settings, Manifest.read(folder).encoding if of_run else None, seed
    )
    records = replace(subject.records, x=subject.records.x.to(place), y=subject.records.y.to(place))
    subject = replace(subject, state=on_device(subject.state, place), records=records)
    notes = [
        f"The model is read as {subject.architecture.name}. If that is wrong, give --activation or "
        f"--model."
    ] * (not name and not model)
    rows = (subject.rows.get(role, np.arange(0)) for role in ("shadow", "forget"))
    return Probed(subject, next(rows), next(rows), new, notes)


def _is_like_the_runs(checkpoint: Checkpoint, folder: Path) -> bool:
    before = folder / BEFORE
    return not before.exists() or not misfits(read_checkpoint(before).tensors, checkpoint.tensors)
