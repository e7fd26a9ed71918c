"""Reading all that describes a pair made elsewhere, with every fault reported at once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fuaudit.audit.result import Input
from fuaudit.data.dataset import Dataset
from fuaudit.data.named import function, read_named
from fuaudit.data.partitions import Role, Split
from fuaudit.data.requests import is_request, resolve_request
from fuaudit.data.tables import column_key
from fuaudit.errors import InputError, Problems
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint, Weights, read_checkpoint
from fuaudit.models.loading import check_same_layout, weights_for
from fuaudit.models.parametrised import kept_under_masks
from fuaudit.models.specs import Model, for_checkpoint
from fuaudit.runs.folder import holds_recording, holds_run
from fuaudit.runs.ledger import Ledger
from fuaudit.scoring.case import ASSUMED_DELETION, Case
from fuaudit.seeds import generator
from fuaudit.settings import Settings
from fuaudit.simulation.unlearners import UNLEARNERS, create_unlearner, mixed_unlearners
from fuaudit.sources.detection.detect import ExternalPair
from fuaudit.sources.detection.sets import Sets, join
from fuaudit.sources.networks import network_case
from fuaudit.sources.objects import is_object, object_case


def external_case(
    folder: Path,
    before: Weights,
    after: Weights,
    settings: Settings,
    held: Mapping[str, Any],
    device: torch.device,
) -> Case:
    problems, options, group = Problems(), settings.model, settings.data.group
    beside_run = holds_run(folder) or holds_recording(folder)
    if holds_recording(folder) and any(
        term.lower().startswith("client:") for term in settings.data.forget
    ):
        raise InputError(
            f"{folder}: a recording has no records. Give the client's as --forget FILE."
        )
    if group:
        drop = list({column_key(name): name for name in [*settings.data.drop, group]}.values())
        settings = settings.under({"data": settings.data.under({"drop": drop})})
    if is_object(before) or is_object(after):
        parts = _read_sets(settings, held, beside_run, problems)
        problems.raise_any()
        case = object_case(before, after, _joined(parts, settings), settings, held)
        return case.noting(inputs=case.context.inputs | _hashes(parts))
    weights = {"before": before, "after": after, "init": held.get("init", options.init)}
    checkpoints: dict[str, Checkpoint] = {}
    for role, source in weights.items():
        if source is not None:
            with problems.noted():
                checkpoints[role] = read_checkpoint(source, options.weights_key, role)
                checkpoints[role].check_finite()
    model = held.get("model", options.name) or (before if isinstance(before, nn.Module) else None)
    if {"before", "after"} <= set(checkpoints):
        with problems.noted():
            architectures = _architectures(model, checkpoints, options.activation)
    parts = _read_sets(settings, held, beside_run, problems)
    with problems.noted():
        transform = function(held.get("transform", settings.data.transform))
        trainer = function(held.get("trainer", settings.training.trainer))
        named = held.get("unlearner", settings.audit.unlearner)
        recorded = None
        if holds_recording(folder) and "after" in checkpoints and not named:
            entry = Ledger(folder).entry_of(checkpoints["after"].sha256)
            if entry and entry.method in UNLEARNERS:
                named, recorded = entry.method, entry.settings
        # A user's trainer cannot be cut short, so the methods with recovery training are left out.
        unlearners = (
            [create_unlearner(named, recorded, settings.methods)]
            if named
            else mixed_unlearners()[: 2 if trainer else None]
        )
    problems.raise_any()

    old, new = checkpoints["before"], checkpoints["after"]
    sets = _joined(parts, settings)
    pair = ExternalPair(old, new, architectures, sets, checkpoints.get("init"), transform, trainer)
    case = network_case(pair, settings, unlearners, device)

    notes = [note for checkpoint in checkpoints.values() for note in checkpoint.notes]
    if old.precision != new.precision:
        notes.append(
            f"The models are stored as {old.precision} and {new.precision}: rounding blurs their "
            f"difference."
        )
    return case.noting(
        *notes,
        inputs=_hashes(checkpoints) | _hashes(parts),
        is_inferred=len(architectures) > 1,
        masked_weights=kept_under_masks(old.tensors, new.tensors),
    )


def _hashes(inputs: Mapping[str, Checkpoint | Dataset]) -> dict[str, Input]:
    return {role: Input(sha256=given.sha256) for role, given in inputs.items()}


def _read_sets(
    settings: Settings, held: Mapping[str, Any], beside_run: bool, problems: Problems
) -> dict[str, Dataset]:
    parts = {}
    with problems.noted():
        for role, source in _sources(settings, held, beside_run).items():
            with problems.noted():
                parts[role] = read_named(source, settings.data.label, f"the {role} set")
    return parts


def _joined(parts: Mapping[str, Dataset], settings: Settings) -> Sets:
    for part in parts.values() if settings.data.group else ():
        part.column(str(settings.data.group))
    return _suspected(_requested(join(parts, settings.data.drop), settings), settings)


def _architectures(
    model: Model | None, checkpoints: Mapping[str, Checkpoint], activation: str | None
) -> list[Architecture]:
    before, after = checkpoints["before"], checkpoints["after"]
    if model is None:
        check_same_layout(before, after)
    telling = after if after.is_named and not before.is_named else before
    architectures, problems = for_checkpoint(model, telling, activation), Problems()
    for checkpoint in (before, after):
        with problems.noted():
            weights_for(architectures[0], checkpoint)
    problems.raise_any()
    return architectures


def _sources(settings: Settings, held: Mapping[str, Any], is_run: bool) -> dict[str, Any]:
    data = settings.data
    sources = {
        role: held.get(role, getattr(data, role))
        for role in ("shadow", "retain", "holdout", "candidates")
    }
    if "forget" not in held and data.forget and all(map(is_request, data.forget)):
        sources["data"] = held.get("data", data.given().get("source"))
        if sources["data"] is None or sources["retain"] is not None:
            raise InputError(
                f"--forget {data.forget[0]}: picks from all the training records. Give those as "
                "--data, in place of --retain, or give the deleted records as a file."
            )
    elif sources["shadow"] is not None and (
        "data" in held or ("source" in data.given() and not is_run)
    ):
        raise InputError(
            "--data: is for a --forget request to pick from. Give the kept records as --retain."
        )
    elif len(data.forget) > 1:
        raise InputError("--forget: takes one file of records. Join them.")
    else:
        sources["forget"] = held.get("forget", next(iter(data.forget), None))
    knows_forget = any(sources.get(role) is not None for role in ("forget", "data"))
    if knows_forget and sources["candidates"] is not None:
        raise InputError(
            "--candidates: is for when the deleted records are not known. Leave out one."
        )
    if not knows_forget and settings.audit.shadows == 0:
        raise InputError("Without --forget there are only shadows to go by. Leave out --shadows 0.")
    if sources["shadow"] is None:
        raise InputError(
            "No run (private/run.json) lies beside the checkpoints, so give the deleted records "
            "as --forget FILE, and records that neither model saw as --shadow FILE."
        )
    return {role: source for role, source in sources.items() if source is not None}


def _requested(sets: Sets, settings: Settings) -> Sets:
    """Splits the training records, where they were given whole, by the request."""
    if "data" not in sets.rows:
        return sets
    training, role = sets.rows["data"], np.full(len(sets.data), Role.SHADOW)
    role[training] = Role.TRAIN
    if any("client:" in term.lower() for term in settings.data.forget):
        raise InputError("--forget client: needs a run. Name the client as where:COLUMN=VALUE.")
    split = Split(np.zeros(len(role), np.int64), role, [])
    request = resolve_request(settings.data.forget, sets.data, split, settings.audit.seed)
    if request.never_trained:
        raise InputError(f"{sets.names['data']}: has only {len(training):,} rows. Check --forget.")
    rows = {"forget": request.rows, "retain": np.setdiff1d(training, request.rows)}
    names = {key: name for key, name in sets.names.items() if key != "data"}
    names |= dict.fromkeys(rows, sets.names["data"])
    return replace(sets, rows=sets.rows | rows, names=names, kind=request.kind)


def _suspected(sets: Sets, settings: Settings) -> Sets:
    """Without the forgotten records, the candidates or some shadow records take their place."""
    if len(sets.rows["forget"]):
        return sets
    if "candidates" in sets.rows:
        names = sets.names | {"forget": sets.names["candidates"]}
        rows = sets.rows | {"forget": sets.rows["candidates"]}
        return replace(sets, rows=rows, names=names, suspects_are="candidate")
    pool = generator(settings.audit.seed, "placeholders").permutation(sets.rows["shadow"])
    forget, shadow = np.split(pool, [min(ASSUMED_DELETION, len(pool) // 10)])
    rows, names = {"forget": forget, "shadow": shadow}, {"forget": sets.names["shadow"]}
    return replace(
        sets, rows=sets.rows | rows, names=sets.names | names, suspects_are="placeholder"
    )
