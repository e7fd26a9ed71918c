"""The case of a pair that belongs to a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fuaudit import progress
from fuaudit.api.runs import check_same_training, situation_of
from fuaudit.arrays import Rows
from fuaudit.audit.case import Case
from fuaudit.audit.result import Input
from fuaudit.data.dataset import people_of
from fuaudit.data.partitions import Role
from fuaudit.data.requests import FORMS, Request, is_request, resolve_request
from fuaudit.errors import InputError, some
from fuaudit.models.checkpoints import Checkpoint, Weights, read_checkpoint
from fuaudit.models.parametrised import kept_under_masks
from fuaudit.models.state import State
from fuaudit.runs.folder import BEFORE
from fuaudit.runs.ledger import Entry
from fuaudit.runs.run import RECIPE, Run, open_run
from fuaudit.settings import Settings
from fuaudit.simulation.defenses import parse_defenses
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.federated.history import Level, MemoryHistory
from fuaudit.simulation.federated.privacy import WEAK_NOISE
from fuaudit.simulation.unlearners import UNLEARNERS, Method, create_unlearner, mixed_unlearners
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.retrain import Retrain
from fuaudit.studies.yardstick import Arena
from fuaudit.usercode import same_code


def case_of_run(
    folder: Path,
    before: Weights,
    after: Weights,
    settings: Settings,
    held: Mapping[str, Any],
    device: torch.device,
) -> tuple[Case, dict[str, Input], Run]:
    foreign = settings.for_external_pairs() | set(held) - {"unlearner"}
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
    check_same_training(run, settings, but=RECIPE | {"rounds"})
    models = [run.learner.load(own) for own in (old, new)]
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
    case = case_in(run, request, models[0], models[1], methods)
    training = run.manifest.training.under(settings.training.given() | {"seed": None})
    federation = run.federation_under(training)
    if entry and entry.defenses:
        defenses = parse_defenses(entry.defenses, "release")
        case = replace(
            case,
            unlearners=[defended(own, defenses) for own in case.unlearners],
            defenses=defenses,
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
    case = replace(
        case,
        forget=np.setdiff1d(request.rows, gone),
        federation=federation.without(gone),
        exact_references=not len(gone)
        and training.model_dump() == run.manifest.training.model_dump(),
        kept_under_masks=_kept_under_masks(run, old, new),
        people=people_of(run.data, settings.data.group),
        history=None if len(gone) else case.history,
        assumptions=[*assumptions, *old.notes, *new.notes],
    )
    return (
        case,
        {
            "before": Input(sha256=old.sha256),
            "after": Input(sha256=new.sha256),
            "data": Input(sha256=run.roster.data_sha256),
        },
        run,
    )


def case_in(
    run: Run, request: Request, before: State, after: State, unlearners: list[Unlearner]
) -> Case:
    return Case(
        run.learner,
        before,
        after,
        forget=np.setdiff1d(request.rows, run.erased),
        holdout=run.split.rows(Role.HOLDOUT),
        shadow=run.split.rows(Role.SHADOW),
        kind=request.kind,
        federation=run.federation.without(run.erased),
        unlearners=unlearners,
        row_in_file=run.split.row_in_file,
        exact_references=not len(run.erased),
        history=run.history if run.manifest.holds_updates else None,
        knows_clients=True,
    )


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


def arena_in(run: Run, request: Request) -> Arena:
    if np.isin(request.rows, run.erased).all():
        raise InputError(f"{run.data.name}: no longer has these records. Give another --forget.")
    before = run.before()
    return Arena(case_in(run, request, before, before, []), run.history)


def trained_apart(run: Run, request: Request, level: Level, seed: int | None = None) -> Arena:
    """For a run that has no files of its own."""
    federation = run.federation.without(run.erased)
    federation = federation if seed is None else replace(federation, seed=seed)
    history = MemoryHistory(level)
    with progress.stage("Training another federation", len(federation.rows) * federation.epochs):
        (before,) = run.learner.run([federation.trained(run.learner, history)])
    return Arena(
        replace(case_in(run, request, before, before, []), history=None, federation=federation),
        history,
    )


def _imitated(entry: Entry | None, named: Method | None, settings: Settings) -> Unlearner | None:
    """The ledger was merely found, so its word alone runs no code."""
    if entry and entry.method in UNLEARNERS and named in (None, entry.method):
        return create_unlearner(entry.method, entry.settings)
    is_recorded = entry and entry.method not in UNLEARNERS and same_code(entry.method, named)
    own = entry.settings if entry and is_recorded else None
    return create_unlearner(named, own, settings.methods) if named else None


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
