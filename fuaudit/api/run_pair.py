"""The case of a pair that belongs to a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fuaudit.api.unlearn import check_same_training, check_supported
from fuaudit.audit.case import Case
from fuaudit.audit.result import Input
from fuaudit.data.dataset import people_of
from fuaudit.data.partitions import Role
from fuaudit.data.requests import FORMS, Request, is_request, resolve_request
from fuaudit.engine.task import Recipe
from fuaudit.errors import InputError, some
from fuaudit.federated.ledger import Ledger
from fuaudit.federated.run import Run, open_run, recipe_of
from fuaudit.models.checkpoints import Checkpoint, Weights, read_checkpoint
from fuaudit.models.loading import weights_for
from fuaudit.models.state import on_device
from fuaudit.settings import Settings
from fuaudit.unlearners import create_unlearner, mixed_unlearners
from fuaudit.unlearners.base import Unlearner


def case_of_run(
    folder: Path,
    before: Weights,
    after: Weights,
    settings: Settings,
    held: Mapping[str, Any],
    device: torch.device,
) -> tuple[Case, dict[str, Input]]:
    foreign = settings.for_foreign_pairs() | set(held)
    if not all(map(is_request, settings.data.forget)):
        foreign.add("forget FILE")
    if foreign:
        raise InputError(
            f"{folder}: holds a run, which has its own data, so {some(f'--{o}' for o in foreign)} "
            f"cannot apply. Give --shadow too, or name the records as {FORMS}."
        )
    key = settings.model.weights_key
    old, new = read_checkpoint(before, key, "before"), read_checkpoint(after, key, "after")
    run = open_run(folder, settings, device)
    check_same_training(run, settings, but=set(Recipe.__dataclass_fields__) | {"rounds"})
    models = [on_device(weights_for(run.engine.architecture, own), device) for own in (old, new)]
    request, method, assumptions = _deletion(run, settings.data.forget, old, new)
    if settings.audit.unlearner:
        method = create_unlearner(settings.audit.unlearner)
        check_supported(method, request, run)
    training = run.manifest.training.under(settings.training.given())
    case = Case(
        run.engine,
        models[0],
        models[1],
        forget=request.rows,
        holdout=run.split.rows(Role.HOLDOUT),
        shadow=run.split.rows(Role.SHADOW),
        kind=request.kind,
        federation=replace(run.federation, recipe=recipe_of(training), rounds=training.rounds),
        unlearners=[method] if method else mixed_unlearners(),
        row_in_file=np.arange(len(run.data)),
        exact_references=training.model_dump() == run.manifest.training.model_dump(),
        people=people_of(run.data, settings.data.group),
        history=run.history,
        assumptions=[*assumptions, *old.notes, *new.notes],
    )
    return case, {
        "before": Input(sha256=old.sha256),
        "after": Input(sha256=new.sha256),
        "data": Input(sha256=run.data.sha256),
    }


def _deletion(
    run: Run, terms: Sequence[str], before: Checkpoint, after: Checkpoint
) -> tuple[Request, Unlearner | None, list[str]]:
    """The request that the pair answers, and the method if the run knows it."""
    entries = Ledger(run.folder).entries()
    entry = entries.get(after.sha256)
    if terms:
        request = resolve_request(terms, run.data, run.split, run.federation.seed)
        if not entry or entry.rows != request.rows.tolist():
            note = "This is not the request for which the run made the after model."
            return request, None, [note] * bool(entry)
    if entry:
        return entry.request, create_unlearner(entry.method, entry.settings), []
    requests = {tuple(entry.rows) for entry in entries.values()}
    if not requests or (len(requests) > 1 and before.sha256 != after.sha256):
        raise InputError(
            f"{after.name}: this run did not make it, and has {len(requests)} requests on record. "
            f"Say what was forgotten, with --forget {FORMS}."
        )
    note = "The run did not make the after model, so its latest request is taken to apply."
    return [*entries.values()][-1].request, None, [note]
