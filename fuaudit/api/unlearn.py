"""`fuaudit unlearn`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from pydantic import Field

from fuaudit import progress
from fuaudit.api.arguments import TrainArguments, settings_for
from fuaudit.api.run_pair import case_in
from fuaudit.api.runs import request_in, run_in, seed_for, situation_of
from fuaudit.api.saving import Origin, check_destination, save_after
from fuaudit.api.train import TrainResult, train_run
from fuaudit.audit.result import Accuracies, AuditResult, Verdict
from fuaudit.data.dataset import people_of
from fuaudit.data.partitions import Role
from fuaudit.data.requests import Request, Scope
from fuaudit.defenses import Specs, parse_defenses, training_options
from fuaudit.defenses.released import defended
from fuaudit.defenses.updates import BatchedRequests
from fuaudit.errors import InputError, some
from fuaudit.federated.ledger import Ledger
from fuaudit.federated.privacy import Guarantee
from fuaudit.federated.run import AFTER, BEFORE, holds_run
from fuaudit.files import PathLike, sha256
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.loading import weights_for
from fuaudit.models.state import State, on_device
from fuaudit.schema import Result
from fuaudit.seeds import derive, new_secret
from fuaudit.settings_file import SETTINGS_FILE, refuse_loosening
from fuaudit.studies.costs import carry_out
from fuaudit.studies.local import own_case, verify_locally
from fuaudit.unlearners import UNLEARNERS, Method, create_unlearner
from fuaudit.unlearners.base import Unlearner, Uploaded
from fuaudit.unlearners.deletion import Deletion
from fuaudit.unlearners.redistill import Redistill


class UnlearnResult(Result):
    schema_version: int = Field(default=1, alias="schema")
    method: str
    settings: dict[str, Any]
    before: Path
    """The model that it started from."""
    after: Path | None
    """None where the client's own audit did not pass."""
    upload: Path | None
    sha256: str | None
    defenses: list[str]
    privacy: Guarantee | None
    attempts: list[AuditResult]
    """The client's own audits, with `verify`. The last is the verdict."""
    forgotten: int
    holders: int
    """The clients that held them."""
    never_trained: int
    """Rows that the request listed, but that were not training rows."""
    accuracy: dict[str, Accuracies]
    seconds: float
    rounds: int
    bytes_sent: int
    history_remains: bool
    """Whether the run still has a history, which encodes the forgotten records."""
    trained: TrainResult | None
    """The run, if this call had to train it."""
    request: list[str] = Field(exclude=True)

    @property
    def exit_code(self) -> int:
        return self.attempts[-1].exit_code if self.attempts else 0


@dataclass(frozen=True)
class _Start:
    """The model that a deletion starts from, and what the ledger says of it."""

    path: Path
    request: Request | None = None
    earlier: list[str] = field(default_factory=list)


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
    folder = Path(dir)
    is_new, found = not holds_run(folder), settings_for(folder, config, arguments)
    if not verify and (method is None or limits):
        raise InputError("Give a --method from `fuaudit list`. --limit is for --verify alone.")
    unlearner = create_unlearner(method or Redistill.name, settings, found.methods)
    if verify:
        unlearner, upload = _alone(unlearner), None
        if not config:
            refuse_loosening(found, folder / SETTINGS_FILE)
    policy = found.limits.tightened(found.audit.preset).under(limits or {}, "--limit")
    asked = parse_defenses(defense, "release", "training")
    defenses = [own for own in asked if own.stage == "release"]
    in_training: Any = training_options(asked)
    arguments |= in_training
    start = _last_after(folder) if continue_ else _Start(folder / BEFORE)
    usual = f"after-{len(start.earlier) + 1}.safetensors" if continue_ else AFTER
    path, sent = Path(out) if out else folder / usual, Path(upload) if upload else None
    if continue_ and start.path.resolve() in {own.resolve() for own in (path, sent) if own}:
        raise InputError(f"{start.path}: is what --continue starts from. Write to another name.")
    _check_destinations(path, sent, unlearner, folder, force)
    if is_new and "scheme" not in found.training.given():
        arguments["scheme"] = arguments.get("scheme") or unlearner.scheme
    run = run_in(folder, found, arguments, config, device, force)

    seed, gone = seed_for(run, arguments), start.request.rows if start.request else np.arange(0)
    request = request_in(
        run,
        forget or found.data.forget,
        derive(seed, len(gone)) if continue_ else seed,
        unlearner.selects(run.data),
    )
    whole, rows = (
        request.after(start.request) if start.request else request,
        np.setdiff1d(request.rows, gone),
    )
    if not len(rows) or len(whole.rows) == len(run.federation.rows):
        raise InputError(
            "--continue: needs a --forget that names records still in the model, but not all."
        )
    situation, holders = situation_of(run, rows, gone), np.unique(run.split.client[rows])
    if any(isinstance(own, BatchedRequests) for own in defenses):
        situation = replace(situation, scopes={Scope.RECORDS}, scopes_so_far=None)
    replace(situation, earlier=start.earlier).require(unlearner)
    if verify and (len(holders) > 1 or "batch-requests" in str(defense)):
        raise InputError("--verify: is one client's work. Give a --forget within one client.")
    trained = train_run(run) if is_new else None

    engine, federation = run.engine, run.federation
    before = (
        run.before()
        if not continue_
        else on_device(weights_for(engine.architecture, read_checkpoint(start.path)), run.device)
    )
    retained = federation.without(whole.rows).rows
    deletion, audits = Deletion(engine, federation, rows, before, run.history, seed, gone), []
    if verify and isinstance(unlearner, Uploaded):
        case = replace(
            case_in(run, request, before, before, []),
            forget=rows,
            federation=federation.without(gone),
            people=people_of(run.data, found.data.group),
        )
        local = own_case(case, int(holders[0]), run.split.client, seed)
        attempts = verify_locally(local, deletion, unlearner, defenses, policy)
        unlearner, defenses, outcome = (
            attempts[-1].method,
            attempts[-1].defenses,
            attempts[-1].outcome,
        )
        audits = [attempt.audit for attempt in attempts]
    else:
        with progress.stage(
            f"Unlearning with {unlearner.label}", len(retained) * unlearner.epochs(federation)
        ):
            outcome = carry_out(defended(unlearner, defenses, new_secret()), deletion)
    origin, digest = Origin(whole, unlearner, defenses, start.earlier), None
    if not audits or audits[-1].verdict == Verdict.PASS:
        if sent and isinstance(unlearner, Uploaded) and outcome.tally.upload:
            save_after(
                run, sent, outcome.tally.upload, replace(origin, method=unlearner.until_upload())
            )
        digest = save_after(run, path, outcome.after, origin)

    def accuracies(state: State) -> Accuracies:
        parts = {"forget": rows, "retain": retained, "test": run.split.rows(Role.HOLDOUT)}
        return Accuracies(**{name: engine.accuracy(state, own) for name, own in parts.items()})

    stages = {"before": before, "upload": sent and outcome.tally.upload, "after": outcome.after}
    return UnlearnResult(
        method=unlearner.label,
        settings=unlearner.settings(),
        before=start.path,
        after=path if digest else None,
        upload=sent,
        defenses=[str(own) for own in defenses],
        privacy=origin.privacy(run),
        attempts=audits,
        sha256=digest,
        forgotten=len(rows),
        holders=len(holders),
        never_trained=request.never_trained,
        accuracy={name: accuracies(state) for name, state in stages.items() if state},
        seconds=outcome.seconds,
        rounds=outcome.tally.rounds,
        bytes_sent=outcome.tally.bytes_sent,
        history_remains=len(run.history) > 0,
        trained=trained,
        request=request.terms,
    )


def _last_after(folder: Path) -> _Start:
    entries = Ledger(folder).entries()
    if not entries:
        raise InputError(f"{folder}: has no after model to follow on from. Leave out --continue.")
    digest, entry = [*entries.items()][-1]
    places = [folder / entry.file, *sorted(folder.glob("*.safetensors"))]
    path = next((own for own in places if own.is_file() and sha256(own) == digest), None)
    if path is None:
        raise InputError(f"{places[0]}: is missing, or no longer the last after model. Restore it.")
    return _Start(path, entry.request, [*entry.earlier, entry.method])


def _check_destinations(
    path: Path, upload: Path | None, unlearner: Unlearner, folder: Path, force: bool
) -> None:
    check_destination("--out", path, folder, force)
    if upload:
        if not isinstance(unlearner, Uploaded):
            sending = [name for name, kind in UNLEARNERS.items() if issubclass(kind, Uploaded)]
            raise InputError(
                f"--upload: {unlearner.label} has none. These do: {some(sending, 40)}."
            )
        if upload.resolve() == path.resolve():
            raise InputError(f"{upload}: is the after model's name too. Use another --upload.")
        check_destination("--upload", upload, folder, force)


def _alone(unlearner: Unlearner) -> Uploaded:
    """The method as a client runs it by itself, with no healing by the others."""
    if not isinstance(unlearner, Uploaded) or not unlearner.strength:
        able = [name for name, kind in UNLEARNERS.items() if getattr(kind, "strength", None)]
        raise InputError(
            f"--verify: {unlearner.label} needs more than one client has. Use {some(able)}."
        )
    return unlearner.until_upload()
