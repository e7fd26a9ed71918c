"""Reading all that describes a pair made elsewhere, with every fault reported at once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fuaudit.api.sources import function, read_named
from fuaudit.audit.audit import DEFAULT_SHADOWS
from fuaudit.audit.case import Case
from fuaudit.audit.result import Input
from fuaudit.data.dataset import Dataset
from fuaudit.data.partitions import Role, Split
from fuaudit.data.requests import Scope, is_request, resolve_request
from fuaudit.errors import InputError, Problems
from fuaudit.intake.foreign import ForeignPair, foreign_case
from fuaudit.intake.sets import Sets, join
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint, Weights, read_checkpoint
from fuaudit.models.loading import check_same_layout, weights_for
from fuaudit.models.specs import Model, for_checkpoint
from fuaudit.settings import Settings
from fuaudit.unlearners import create_unlearner, mixed_unlearners


def case_of_foreign_pair(
    before: Weights,
    after: Weights,
    settings: Settings,
    held: Mapping[str, Any],
    device: torch.device,
) -> tuple[Case, dict[str, Input]]:
    problems, options = Problems(), settings.model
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
    parts: dict[str, Dataset] = {}
    with problems.noted():
        for role, source in _sources(settings, held).items():
            with problems.noted():
                parts[role] = read_named(source, settings.data.label, f"the {role} set")
    with problems.noted():
        transform = function(held.get("transform", settings.data.transform))
        trainer = function(held.get("trainer", settings.training.trainer))
        named = settings.audit.unlearner
        # A user's trainer cannot be cut short, so its shadows are paired with each other.
        unlearners = [create_unlearner(named)] if named else [] if trainer else mixed_unlearners()
    problems.raise_any()

    old, new = checkpoints["before"], checkpoints["after"]
    sets = _requested(join(parts, settings.data.drop), settings)
    pair = ForeignPair(old, new, architectures, sets, checkpoints.get("init"), transform, trainer)
    case = foreign_case(
        pair, settings, unlearners, settings.audit.shadows or DEFAULT_SHADOWS, device
    )
    is_client = any(np.array_equal(rows, case.forget) for rows in case.federation.clients.values())
    if any(method.scopes == {Scope.CLIENT} for method in unlearners) and not is_client:
        raise InputError(
            f"--unlearner {named}: removes a whole client. Give --clients and --rounds."
        )

    notes = [note for checkpoint in checkpoints.values() for note in checkpoint.notes]
    if old.precision != new.precision:
        notes.append(
            f"The models are stored as {old.precision} and {new.precision}: rounding blurs their "
            f"difference."
        )
    inputs = {role: Input(sha256=own.sha256, path=own.path) for role, own in checkpoints.items()}
    inputs |= {role: Input(sha256=own.sha256, path=Path(own.name)) for role, own in parts.items()}
    return replace(case, assumptions=[*case.assumptions, *notes]), inputs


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


def _sources(settings: Settings, held: Mapping[str, Any]) -> dict[str, Any]:
    data = settings.data
    sources = {
        role: held.get(role, getattr(data, role)) for role in ("shadow", "retain", "holdout")
    }
    if "forget" not in held and data.forget and all(map(is_request, data.forget)):
        sources["data"] = held.get("data", data.given().get("source"))
        if sources["data"] is None or sources["retain"] is not None:
            raise InputError(
                f"--forget {data.forget[0]}: picks from all the training records. Give those as "
                "--data, in place of --retain, or give the deleted records as a file."
            )
    elif len(data.forget) > 1:
        raise InputError("--forget: takes one file of records. Join them.")
    else:
        sources["forget"] = held.get("forget", next(iter(data.forget), None))
    if sources["shadow"] is None or all(sources.get(role) is None for role in ("forget", "data")):
        raise InputError(
            "No run (private/run.json) lies beside the checkpoints, so give the deleted records "
            "as --forget FILE, "
            "and records that the model never saw as --shadow FILE."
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
