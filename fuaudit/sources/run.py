"""The case of a pair that belongs to a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fuaudit.arrays import Rows
from fuaudit.audit.context import Context
from fuaudit.audit.result import Input
from fuaudit.data.dataset import people_of
from fuaudit.data.partitions import Role
from fuaudit.data.requests import FORMS, Request, is_request, resolve_request
from fuaudit.errors import InputError, some
from fuaudit.models.checkpoints import Checkpoint, Weights, read_checkpoint
from fuaudit.models.parametrised import kept_under_masks
from fuaudit.models.state import State
from fuaudit.options import RECIPE
from fuaudit.runs.folder import BEFORE
from fuaudit.runs.ledger import Entry
from fuaudit.runs.opening import check_same_training, situation_of
from fuaudit.runs.run import Run, open_run
from fuaudit.scoring.case import Case, RecordSets
from fuaudit.settings import Settings
from fuaudit.simulation.defenses import parse_defenses
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.families.party_forest import columns_of
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.privacy import WEAK_NOISE
from fuaudit.simulation.trainers import FederatedTrainer
from fuaudit.simulation.unlearners import UNLEARNERS, Method, create_unlearner, mixed_unlearners
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.retrain import Retrain
from fuaudit.usercode import same_code


def case_in(
    run: Run, request: Request, pair: Sequence[State], federation: Federation, group: str | None
) -> Case:
    """`federation` is what the before model holds: the run's, less any records that are gone."""
    forget, is_whole = (
        np.intersect1d(request.rows, federation.rows),
        len(federation.rows) == len(run.federation.rows),
    )
    sets = RecordSets(
        run.learner.records,
        federation.clients,
        forget,
        holdout=run.split.rows(Role.HOLDOUT),
        shadow=run.split.rows(Role.SHADOW),
        kind=request.kind,
        row_in_file=run.split.row_in_file,
        people=people_of(run.data, group),
    )
    columns = columns_of(run.learner, np.unique(run.split.client[forget]))
    context = Context(
        "run", columns=columns, measure=run.learner.measure, exact_references=is_whole
    )
    before, after = map(run.learner.model, pair)
    history = run.history if run.manifest.holds_updates and is_whole else None
    return Case(
        before, after, sets, context, FederatedTrainer(run.learner, federation), history=history
    )


def case_of_run(
    folder: Path,
    before: Weights,
    after: Weights,
    settings: Settings,
    held: Mapping[str, Any],
    device: torch.device,
) -> tuple[Case, Run]:
    external = settings.for_external_pairs() | set(held) - {"unlearner"}
    if not all(map(is_request, settings.data.forget)):
        external.add("forget FILE")
    if external:
        raise InputError(
            f"{folder}: holds a run, which has its own data, so "
            f"{some(f'--{o}' for o in external)} "
            f"cannot apply. Give --shadow too, or name the records as {FORMS}."
        )
    key = settings.model.weights_key
    old, new = read_checkpoint(before, key, "before"), read_checkpoint(after, key, "after")
    run = open_run(folder, settings, device)
    check_same_training(run, settings, but=(*RECIPE, "rounds"))
    models = [*map(run.learner.load, (old, new))]
    request, entry, assumptions = recorded_request(run, settings.data.forget, old, new)
    earlier = gone_before(run, request, old)
    gone = np.union1d(earlier, run.erased)
    if not len(np.setdiff1d(request.rows, gone)):
        raise InputError(
            f"{run.data.name}: no longer has the forgotten records, and an audit needs them. Audit "
            "each deletion before it is purged or erased. Until a purge, a copy as --data serves."
        )
    method = _imitated(entry, held.get("unlearner", settings.audit.unlearner), settings)
    if method:
        # Shadows keep their own history, whatever became of the run's.
        situation = situation_of(run, np.setdiff1d(request.rows, gone), gone)
        situation = replace(situation, history="updates", is_purged=False, can_replay=True)
        if settings.audit.unlearner:
            situation.require(method)
        method = None if situation.obstacle(method) else method
    elif entry:
        assumptions.append(
            "Your own code made the after model. Name it as --unlearner to imitate it."
        )

    if obstacle := situation_of(run, request.rows).obstacle(Retrain()):
        raise InputError(f"--forget: even retraining {obstacle}. Check the request.")
    methods = [method] if method else mixed_unlearners(run.learner.family)
    training = run.manifest.training.under(settings.training.given() | {"seed": None})
    case = case_in(
        run, request, models, run.federation_under(training).without(gone), settings.data.group
    )
    defenses = parse_defenses(entry.defenses, "release") if entry else []
    case = replace(
        case, methods=[defended(method, defenses) for method in methods], defenses=defenses
    )
    if entry and entry.privacy and old.sha256 == run.manifest.before_sha256:
        assumptions.append(WEAK_NOISE if run.manifest.has_weak_noise else entry.privacy.statement)
    if erased := len(np.intersect1d(np.setdiff1d(request.rows, earlier), run.erased)):
        assumptions.append(
            f"{erased:,} of the forgotten records were erased from the data, and are not audited."
        )
    if len(earlier):
        assumptions.append(
            f"Earlier requests' {len(earlier):,} records count only for `brought_back`. For all "
            f"the checks, audit from {BEFORE}."
        )
    hashes = {"before": old.sha256, "after": new.sha256, "data": run.roster.data_sha256}
    return case.noting(
        *assumptions,
        *old.notes,
        *new.notes,
        exact_references=not len(gone) and dict(training) == dict(run.manifest.training),
        masked_weights=_kept_under_masks(run, old, new),
        inputs={role: Input(sha256=digest) for role, digest in hashes.items()},
    ), run


def _gone_from(run: Run, before: Checkpoint) -> Rows:
    is_first = before.sha256 == run.manifest.before_sha256
    return np.arange(0) if is_first else run.ledger.gone_from(before.sha256)


def _kept_under_masks(run: Run, before: Checkpoint, after: Checkpoint) -> int:
    """Of the pair's before model, or of the run's."""
    olds = [before]
    if any(name.endswith("_mask") for name in after.tensors) and (run.folder / BEFORE).exists():
        olds.append(read_checkpoint(run.folder / BEFORE))
    return max(kept_under_masks(old.tensors, after.tensors) for old in olds)


def gone_before(run: Run, request: Request, before: Checkpoint) -> Rows:
    """The rows that earlier requests took from `before`, if this request goes further."""
    gone = _gone_from(run, before)
    return gone if len(np.setdiff1d(request.rows, gone)) else gone[:0]


def _imitated(entry: Entry | None, named: Method | None, settings: Settings) -> Unlearner | None:
    """The ledger was merely found, so its word alone runs no code."""
    if entry and entry.method in UNLEARNERS and named in (None, entry.method):
        return create_unlearner(entry.method, entry.settings)
    is_recorded = entry and entry.method not in UNLEARNERS and same_code(entry.method, named)
    recorded = entry.settings if entry and is_recorded else None
    return create_unlearner(named, recorded, settings.methods) if named else None


def recorded_request(
    run: Run, terms: Sequence[str], before: Checkpoint, after: Checkpoint
) -> tuple[Request, Entry | None, list[str]]:
    """The request that the pair answers, and its entry if the run made the after model for it."""
    entry = run.ledger.entry_of(after.sha256)
    if terms:
        request = resolve_request(terms, run.data, run.split, run.federation.seed)
        gone = _gone_from(run, before)
        if not entry or entry.rows != np.union1d(request.rows, gone).tolist():
            note = "This is not the request for which the run made the after model."
            return request, None, [note] * bool(entry)
    if entry:
        return entry.request, entry, []
    if not run.ledger.deleted:
        raise InputError(
            f"{after.name}: this run did not make it, and has served no request. Say what was "
            f"forgotten, with --forget {FORMS}."
        )
    note = "The run did not make the after model, so all its requests are taken to apply."
    return run.ledger.deleted, None, [note]
