"""`fuaudit unlearn`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fuaudit import progress
from fuaudit.api.arguments import TrainArguments, settings_for, with_arguments
from fuaudit.api.erasure import Erasure, Start, last_after
from fuaudit.api.run_pair import case_in
from fuaudit.api.runs import run_in, seed_for
from fuaudit.api.saving import Origin, check_destination, save_after
from fuaudit.api.train import train_run
from fuaudit.api.unlearn_recorded import unlearn_recorded
from fuaudit.api.unlearn_result import UnlearnResult
from fuaudit.audit.case import Case
from fuaudit.audit.result import Accuracies, Verdict
from fuaudit.data.dataset import people_of
from fuaudit.data.partitions import Role
from fuaudit.data.requests import Scope
from fuaudit.defenses import Specs, parse_defenses, training_options
from fuaudit.defenses.released import defended
from fuaudit.defenses.updates import BatchedRequests
from fuaudit.engine.devices import resolve_device
from fuaudit.errors import FILES_READ, InputError, some
from fuaudit.federated.folder import AFTER, BEFORE, holds_recording, holds_run
from fuaudit.federated.ledger import Ledger
from fuaudit.files import SETTINGS_FILE, PathLike
from fuaudit.models.state import State
from fuaudit.seeds import new_secret
from fuaudit.settings_file import refuse_loosening
from fuaudit.studies.costs import carry_out
from fuaudit.studies.local import own_case, verify_locally
from fuaudit.unlearners import UNLEARNERS, Method, create_unlearner
from fuaudit.unlearners.base import Unlearner, Uploaded
from fuaudit.unlearners.deletion import Deletion
from fuaudit.unlearners.redistill import Redistill


def unlearn(
    method: Method | None = None,
    *,
    forget: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    upload: PathLike | None = None,
    continue_: bool = False,
    defense: Specs = None,
    verify: bool = False,
    limits: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    dir: PathLike = ".",
    device: str = "auto",
    force: bool = False,
    **arguments: Unpack[TrainArguments],
) -> UnlearnResult:
    """Remove records from the run's before model, and write `after.safetensors` or `out`.

    With `continue_` it starts from the last after model. `upload` also keeps what the departing
    client sent. With `verify` the client audits its own work, and the model is written only on a
    pass. In a folder with no run, it first trains one with `train`'s arguments.
    """
    FILES_READ.clear()
    folder = Path(dir)
    is_new, found = not holds_run(folder), settings_for(folder, config, arguments)
    if not verify and (method is None or limits):
        raise InputError("Give a --method from `fuaudit list`. --limit is for --verify alone.")
    unlearner = create_unlearner(method or Redistill.name, settings, found.methods)
    asked = parse_defenses(defense, "release", "training")
    defenses = [own for own in asked if own.stage == "release"]
    is_batched = any(isinstance(own, BatchedRequests) for own in defenses)
    if verify:
        unlearner = _alone(unlearner, upload)
        if not config:
            refuse_loosening(found, folder / SETTINGS_FILE)
    policy = found.limits.tightened(found.audit.preset).under(limits or {}, "--limit")
    start = last_after(folder) if continue_ else Start(folder / BEFORE)
    path, sent = _destinations(out, upload, unlearner, start, folder, force)

    if holds_recording(folder):
        if asked:
            raise InputError("--defense: on a recording, `fuaudit defend` applies it afterwards.")
        request, given = forget or found.data.forget, with_arguments(found, arguments)
        place = resolve_device(device)
        return unlearn_recorded(folder, unlearner, request, start, path, given, arguments, place)

    in_training: Any = training_options(asked)
    run = run_in(folder, found, arguments | in_training, config, device, force, unlearner)
    seed = seed_for(run, arguments)
    erasure = Erasure.of(run, start, forget or found.data.forget, unlearner, seed)
    wider: Any = {"scopes": {Scope.RECORDS}, "scopes_so_far": None} if is_batched else {}
    replace(erasure.situation, **wider).require(unlearner)
    if verify and (len(erasure.holders) > 1 or is_batched):
        raise InputError("--verify: is one client's work. Give a --forget within one client.")
    if defenses or verify:
        run.engine  # noqa: B018 (refuses any other family, before it trains)
    trained = train_run(run) if is_new else None

    learner, federation, before, rows = run.learner, run.federation, erasure.before(), erasure.rows
    retained = federation.without(erasure.whole.rows).rows
    deletion = Deletion(
        learner, federation, rows, before, run.history, seed, start.gone, secret=new_secret()
    )
    audits = []
    if verify and isinstance(unlearner, Uploaded):
        case = _clients_case(erasure, before, found.data.group, seed)
        attempts = verify_locally(case, deletion, unlearner, defenses, policy)
        last, audits = attempts[-1], [attempt.audit for attempt in attempts]
        unlearner, defenses, outcome = last.method, last.defenses, last.outcome
    else:
        work = len(retained) * unlearner.epochs(federation)
        with progress.stage(f"Unlearning with {unlearner.label}", work):
            outcome = carry_out(defended(unlearner, defenses, new_secret()), deletion)
    previous = Ledger(folder).latest()
    origin, digest = Origin(erasure.whole, unlearner, defenses, start.earlier, federation), None
    if sent and isinstance(unlearner, Uploaded) and outcome.tally.upload:
        cut_short = replace(origin, method=unlearner.until_upload())
        save_after(folder, sent, outcome.tally.upload, cut_short)
    if not audits or audits[-1].verdict == Verdict.PASS:
        digest = save_after(folder, path, outcome.after, origin)

    columns = learner.input_names(learner.inputs_owned_by(erasure.holders))

    def accuracies(state: State) -> Accuracies:
        parts = {"forget": rows, "retain": retained, "test": run.split.rows(Role.HOLDOUT)}
        found = {name: learner.usefulness(state, own) for name, own in parts.items()}
        return Accuracies(**found | ({"forget": None} if columns else {}))

    stages = {"before": before, "upload": sent and outcome.tally.upload, "after": outcome.after}
    return UnlearnResult(
        method=unlearner.label,
        settings=unlearner.settings(),
        before=start.path,
        after=path if digest else None,
        upload=sent,
        defenses=[str(own) for own in defenses],
        privacy=origin.privacy,
        attempts=audits,
        sha256=digest,
        forgotten=0 if columns else len(rows),
        columns=columns,
        measure=learner.measure,
        holders=len(erasure.holders),
        brought_back=len(np.setdiff1d(previous.rows if previous else [], erasure.whole.rows)),
        never_trained=erasure.request.never_trained,
        accuracy={name: accuracies(state) for name, state in stages.items() if state},
        seconds=outcome.seconds,
        rounds=outcome.tally.rounds,
        bytes_sent=outcome.tally.bytes_sent,
        history_remains=len(run.history) > 0,
        trained=trained,
        request=erasure.request.terms,
    )


def _destinations(
    out: PathLike | None,
    upload: PathLike | None,
    unlearner: Unlearner,
    start: Start,
    folder: Path,
    force: bool,
) -> tuple[Path, Path | None]:
    usual = f"after-{len(start.earlier) + 1}.safetensors" if start.earlier else AFTER
    path, sent = Path(out) if out else folder / usual, Path(upload) if upload else None
    check_destination("--out", path, folder, force)
    if sent:
        if not isinstance(unlearner, Uploaded):
            sending = [name for name, kind in UNLEARNERS.items() if issubclass(kind, Uploaded)]
            raise InputError(
                f"--upload: {unlearner.label} has none. These do: {some(sending, 40)}."
            )
        if sent.resolve() == path.resolve():
            raise InputError(f"{sent}: is the after model's name too. Use another --upload.")
        check_destination("--upload", sent, folder, force)
    return path, sent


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


def _clients_case(erasure: Erasure, before: State, group: str | None, seed: int) -> Case:
    run = erasure.run
    whole = replace(
        case_in(run, erasure.request, before, before, []),
        forget=erasure.rows,
        federation=run.federation.without(erasure.start.gone),
        people=people_of(run.data, group),
    )
    return own_case(whole, int(erasure.holders[0]), run.split.client, seed)
