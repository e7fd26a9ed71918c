"""Serving a request in a run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fuaudit import progress
from fuaudit.arguments import Arguments
from fuaudit.audit.result import Accuracies, Verdict
from fuaudit.data.partitions import Role
from fuaudit.data.requests import Scope
from fuaudit.erasure.plan import Erasure, Order, plan_erasure
from fuaudit.erasure.recorded import unlearn_recorded
from fuaudit.erasure.result import UnlearnResult
from fuaudit.erasure.saving import save_after
from fuaudit.erasure.verification import verify_locally
from fuaudit.errors import InputError, some
from fuaudit.files import PathLike
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.state import State
from fuaudit.options import PREPROCESSING
from fuaudit.runs.folder import holds_recording, holds_run, locked
from fuaudit.runs.opening import request_in, run_in, seed_for, situation_of, terms_of
from fuaudit.runs.run import Run
from fuaudit.runs.run_data import upgrade
from fuaudit.runs.training import train_run
from fuaudit.seeds import derive, new_secret
from fuaudit.simulation.costs import carry_out
from fuaudit.simulation.defenses import Specs, parse_defenses, training_options
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.defenses.updates import BatchedRequests
from fuaudit.simulation.engine.engine import engine_of
from fuaudit.simulation.families.party_forest import columns_of
from fuaudit.simulation.unlearners import UNLEARNERS, Method, create_unlearner
from fuaudit.simulation.unlearners.base import Unlearner, Uploaded
from fuaudit.simulation.unlearners.deletion import Deletion
from fuaudit.simulation.unlearners.redistill import Redistill
from fuaudit.sources.client import client_case
from fuaudit.sources.run import case_in


def ordered_method(
    method: Method | None, settings: Mapping[str, object] | None, verify: bool, arguments: Arguments
) -> Unlearner:
    if not verify and (method is None or arguments.limits or "threat" in arguments.keywords):
        raise InputError(
            "Give a --method from `fuaudit list`. --limit and --threat are for --verify alone."
        )
    return create_unlearner(method or Redistill.name, settings, arguments.found.methods)


def serve(order: Order, defense: Specs = None, verify: bool = False) -> UnlearnResult:
    asked, arguments = parse_defenses(defense, "release", "training"), order.arguments
    if verify:
        order = replace(order, method=_alone(order.method, order.upload))
        arguments.audit_limits()  # Bad ones are refused before any training.
    with locked(arguments.folder):
        if holds_recording(arguments.folder):
            if asked:
                raise InputError(
                    "--defense: on a recording, `fuaudit defend` applies it afterwards."
                )
            return unlearn_recorded(order)
        if unusable := [name for name in PREPROCESSING if name in arguments.keywords]:
            raise InputError(
                f"--{unusable[0].replace('_', '-')}: is for a recording. A run prepares its own "
                "records, so leave it out."
            )
        run = run_in(arguments.including(**training_options(asked)), order.method)
        return _unlearn_in(run, order, [d for d in asked if d.stage == "release"], verify)


def _unlearn_in(run: Run, order: Order, defenses: list[Defense], verify: bool) -> UnlearnResult:
    unlearner, ledger, seed = order.method, run.ledger, seed_for(run, order.arguments)
    erasure = _planned(run, order, seed)
    path, sent = order.destinations(ledger, erasure)
    rows, holders = erasure.rows, np.unique(run.split.client[erasure.rows])
    is_batched = any(isinstance(defense, BatchedRequests) for defense in defenses)
    wider: Any = {"scopes": {Scope.RECORDS}, "scopes_so_far": None} if is_batched else {}
    situation = situation_of(run, rows, erasure.gone)
    replace(situation, earlier=erasure.earlier, **wider).require(unlearner)
    if verify and (len(holders) > 1 or is_batched or situation.is_erased):
        raise InputError(
            "--verify: is one client's work. Give a --forget within one client, of records that "
            "the data still has."
        )
    if defenses or verify:
        engine_of(run.learner)  # Any other family is refused before it trains.
    trained = None if holds_run(run.folder) else train_run(run)
    upgrade(run.folder, run.roster)
    learner, federation = run.learner, run.federation
    before = learner.load(read_checkpoint(erasure.start)) if erasure.earlier else run.before()
    # An experiment cannot train on erased records either.
    gone = np.setdiff1d(np.union1d(erasure.gone, run.erased), rows)
    retained = federation.without(np.union1d(rows, gone)).rows
    deletion = Deletion(
        learner, federation, rows, before, run.history, seed, gone, secret=new_secret()
    )
    audits = []
    if verify and isinstance(unlearner, Uploaded):
        request, group = replace(erasure.request, rows=rows), order.arguments.settings.data.group
        whole = case_in(run, request, [before] * 2, federation.without(gone), group)
        case = client_case(whole, federation, run.split.client, seed)
        attempts = verify_locally(case, deletion, unlearner, defenses, order.arguments)
        last, audits = attempts[-1], [attempt.audit for attempt in attempts]
        unlearner, defenses, outcome = last.method, last.defenses, last.outcome
    else:
        work = len(retained) * unlearner.epochs(federation)
        with progress.stage(f"Unlearning with {unlearner.label}", work):
            outcome = carry_out(defended(unlearner, defenses, new_secret()), deletion)
    origin = erasure.origin(unlearner, defenses, run)
    digest = None
    if sent and isinstance(unlearner, Uploaded) and outcome.tally.upload:
        cut_short = replace(origin, method=unlearner.until_upload(), is_upload=True)
        save_after(ledger, sent, outcome.tally.upload, cut_short)
    if not audits or audits[-1].verdict == Verdict.PASS:
        digest = save_after(ledger, path, outcome.after, origin)
    columns = columns_of(learner, holders)

    def accuracies(state: State) -> Accuracies:
        forget = rows[:0] if columns else np.setdiff1d(rows, run.erased)
        parts = {"forget": forget, "retain": retained, "test": run.split.rows(Role.HOLDOUT)}
        return Accuracies(
            **{name: learner.utility(state, p) if len(p) else None for name, p in parts.items()}
        )

    stages = {"before": before, "upload": sent and outcome.tally.upload, "after": outcome.after}
    return UnlearnResult(
        method=unlearner.label,
        settings=unlearner.settings(),
        before=erasure.start,
        after=path if digest else None,
        upload=sent,
        defenses=[*map(str, defenses)],
        privacy=origin.privacy,
        attempts=audits,
        sha256=digest,
        forgotten=0 if columns else len(rows),
        columns=columns,
        measure=learner.measure,
        holders=len(holders),
        brought_back=len(ledger.returning(np.union1d(rows, erasure.gone))),
        is_experiment=order.is_experiment,
        never_trained=erasure.request.never_trained,
        accuracy={name: accuracies(state) for name, state in stages.items() if state},
        seconds=outcome.seconds,
        rounds=outcome.tally.rounds,
        bytes_sent=outcome.tally.bytes_sent,
        history_remains=len(run.history) > 0,
        trained=trained,
        folder=run.folder,
        request=erasure.request.terms,
    )


def _planned(run: Run, order: Order, seed: int) -> Erasure:
    if order.continues and (deleted := run.ledger.deleted):
        # A second random share must not be the first one again.
        seed = derive(seed, len(deleted.rows))
    queried = order.method.selects(run.data)
    request = request_in(run, terms_of(order.arguments), seed, queried, order.is_experiment)
    erasure = plan_erasure(run.ledger, request, order)
    if len(np.union1d(erasure.whole.rows, run.erased)) == len(run.federation.rows):
        raise InputError("--forget: would leave no training record. Delete the model instead.")
    return erasure


def _alone(unlearner: Unlearner, upload: PathLike | None) -> Uploaded:
    """The method as a client runs it by itself, with no recovery training by the others."""
    if not isinstance(unlearner, Uploaded) or not unlearner.strength:
        able = [name for name, kind in UNLEARNERS.items() if getattr(kind, "strength", None)]
        raise InputError(
            f"--verify: {unlearner.label} needs more than one client has. Use {some(able)}."
        )
    if upload:
        raise InputError("--upload: with --verify, the after model is the upload. Use --out.")
    return unlearner.until_upload()
