"""`fuaudit unlearn`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fuaudit import progress
from fuaudit.api.arguments import FEEDING, UnlearnArguments, settings_for, with_arguments
from fuaudit.api.erasure import Erasure, Order, plan_erasure
from fuaudit.api.run_pair import case_in
from fuaudit.api.runs import request_in, run_in, seed_for, situation_of
from fuaudit.api.saving import save_after
from fuaudit.api.train import train_run
from fuaudit.api.unlearn_recorded import unlearn_recorded
from fuaudit.api.unlearn_result import UnlearnResult
from fuaudit.audit.result import Accuracies, Verdict
from fuaudit.data.dataset import people_of
from fuaudit.data.partitions import Role
from fuaudit.data.requests import Scope
from fuaudit.errors import FILES_READ, InputError, some
from fuaudit.files import SETTINGS_FILE, PathLike
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.state import State
from fuaudit.runs.folder import holds_recording, holds_run, locked
from fuaudit.runs.run import Run
from fuaudit.runs.run_data import upgrade
from fuaudit.seeds import derive, new_secret
from fuaudit.settings_file import refuse_loosening
from fuaudit.simulation.defenses import Specs, parse_defenses, training_options
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.defenses.updates import BatchedRequests
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.simulation.unlearners import UNLEARNERS, Method, create_unlearner
from fuaudit.simulation.unlearners.base import Unlearner, Uploaded
from fuaudit.simulation.unlearners.deletion import Deletion
from fuaudit.simulation.unlearners.redistill import Redistill
from fuaudit.studies.costs import carry_out
from fuaudit.studies.local import LocalGate, own_case, verify_locally


def unlearn(
    method: Method | None = None,
    *,
    forget: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    upload: PathLike | None = None,
    continue_: bool = False,
    experiment: bool = False,
    defense: Specs = None,
    verify: bool = False,
    threat: str | None = None,
    limits: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    dir: PathLike = ".",
    device: str = "auto",
    force: bool = False,
    **arguments: Unpack[UnlearnArguments],
) -> UnlearnResult:
    """Remove records from the run's before model, and write `after.safetensors` or `out`.

    A request must keep the earlier ones: `continue_` adds it to them, starting from the last after
    model. An `experiment` need not, and later requests need not keep it. `upload` also keeps what
    the departing client sent. With `verify` the client audits its own work, and the model is
    written only on a pass. In a folder with no run, it first trains one with `train`'s arguments.
    """
    FILES_READ.clear()
    folder = Path(dir)
    if not verify and (method is None or limits or threat):
        raise InputError(
            "Give a --method from `fuaudit list`. --limit and --threat are for --verify alone."
        )
    with locked(folder):
        found = settings_for(folder, config, arguments)
        unlearner = create_unlearner(method or Redistill.name, settings, found.methods)
        asked, gate = parse_defenses(defense, "release", "training"), None
        if verify:
            unlearner = _alone(unlearner, upload)
            if not config:
                refuse_loosening(found, folder / SETTINGS_FILE)
            policy = found.limits.tightened(found.audit.preset).under(limits or {}, "--limit")
            gate = LocalGate(found.audit.under({"threat": threat}), policy, found.data.group)
        order = Order(
            unlearner, forget or found.data.forget, continue_, experiment, out, upload, force
        )
        if holds_recording(folder):
            if asked:
                raise InputError(
                    "--defense: on a recording, `fuaudit defend` applies it afterwards."
                )
            given, place = with_arguments(found, arguments), resolve_device(device)
            return unlearn_recorded(folder, order, given, arguments, place)
        if feeding := [name for name in FEEDING if arguments.get(name) is not None]:
            raise InputError(
                f"--{feeding[0].replace('_', '-')}: is for a recording. A run prepares its own "
                "records, so leave it out."
            )
        in_training: Any = training_options(asked)
        run = run_in(folder, found, arguments | in_training, config, device, force, unlearner)
        defenses = [own for own in asked if own.stage == "release"]
        return _unlearn_in(run, order, defenses, gate, seed_for(run, arguments))


def _unlearn_in(
    run: Run, order: Order, defenses: list[Defense], gate: LocalGate | None, seed: int
) -> UnlearnResult:
    unlearner, ledger = order.method, run.ledger
    erasure = _planned(run, order, seed)
    path, sent = order.destinations(ledger, erasure)
    rows, holders = erasure.rows, np.unique(run.split.client[erasure.rows])
    is_batched = any(isinstance(own, BatchedRequests) for own in defenses)
    wider: Any = {"scopes": {Scope.RECORDS}, "scopes_so_far": None} if is_batched else {}
    situation = situation_of(run, rows, erasure.gone)
    replace(situation, earlier=erasure.earlier, **wider).require(unlearner)
    if gate and (len(holders) > 1 or is_batched or situation.is_erased):
        raise InputError(
            "--verify: is one client's work. Give a --forget within one client, of records that "
            "the data still has."
        )
    if defenses or gate:
        run.engine  # noqa: B018 (refuses any other family, before it trains)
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
    if gate and isinstance(unlearner, Uploaded):
        whole = replace(
            case_in(run, erasure.request, before, before, []),
            forget=rows,
            federation=federation.without(gone),
            people=people_of(run.data, gate.group),
        )
        case = own_case(whole, int(holders[0]), run.split.client, seed)
        attempts = verify_locally(case, deletion, unlearner, defenses, gate)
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
    columns = learner.input_names(learner.inputs_owned_by(holders))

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
        defenses=[str(own) for own in defenses],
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
        request=erasure.request.terms,
    )


def _planned(run: Run, order: Order, seed: int) -> Erasure:
    if order.continues and (deleted := run.ledger.deleted):
        # A second random share must not be the first one again.
        seed = derive(seed, len(deleted.rows))
    request = request_in(
        run, order.forget, seed, order.method.selects(run.data), order.is_experiment
    )
    erasure = plan_erasure(run.ledger, request, order)
    if len(np.union1d(erasure.whole.rows, run.erased)) == len(run.federation.rows):
        raise InputError("--forget: would leave no training record. Delete the model instead.")
    return erasure


def _alone(unlearner: Unlearner, upload: PathLike | None) -> Uploaded:
    """The method as a client runs it by itself, with no healing by the others."""
    if not isinstance(unlearner, Uploaded) or not unlearner.strength:
        able = [name for name, kind in UNLEARNERS.items() if getattr(kind, "strength", None)]
        raise InputError(
            f"--verify: {unlearner.label} needs more than one client has. Use {some(able)}."
        )
    if upload:
        raise InputError("--upload: with --verify, the after model is the upload. Use --out.")
    return unlearner.until_upload()
