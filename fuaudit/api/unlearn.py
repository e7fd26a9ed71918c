"""`fuaudit unlearn`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from pydantic import Field

from fuaudit import progress
from fuaudit.api.arguments import TrainArguments, settings_for
from fuaudit.api.runs import request_in, run_in, seed_for, situation_of
from fuaudit.api.train import TrainResult, train_run
from fuaudit.audit.result import Accuracies
from fuaudit.data.partitions import Role
from fuaudit.data.requests import Request
from fuaudit.data.tensors import serialise
from fuaudit.errors import InputError, some
from fuaudit.federated.ledger import Ledger
from fuaudit.federated.run import AFTER, BEFORE, HISTORY, PRIVATE, Run, holds_run
from fuaudit.files import PathLike, sha256, write_whole
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.loading import weights_for
from fuaudit.models.state import State, on_device
from fuaudit.schema import Result
from fuaudit.seeds import derive
from fuaudit.settings_file import relative_to
from fuaudit.studies.costs import carry_out
from fuaudit.unlearners import UNLEARNERS, Method, create_unlearner
from fuaudit.unlearners.base import Unlearner, Uploaded
from fuaudit.unlearners.deletion import Deletion


class UnlearnResult(Result):
    schema_version: int = Field(default=1, serialization_alias="schema")
    method: str
    settings: dict[str, Any]
    before: Path
    """The model that it started from."""
    after: Path
    upload: Path | None
    sha256: str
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


@dataclass(frozen=True)
class _Start:
    """The model that a deletion starts from, and what the ledger says of it."""

    path: Path
    request: Request | None = None
    earlier: list[str] = field(default_factory=list)


def unlearn(
    method: Method,
    *,
    forget: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    upload: PathLike | None = None,
    continue_: bool = False,
    config: PathLike | None = None,
    dir: PathLike = ".",
    device: str = "auto",
    force: bool = False,
    **arguments: Unpack[TrainArguments],
) -> UnlearnResult:
    """Remove records from the run's before model, and write `after.safetensors` or `out`.

    With `continue_` it starts from the last after model. `upload` also keeps what the departing
    client sent. In a folder with no run, it first trains one with `train`'s arguments.
    """
    folder = Path(dir)
    is_new, found = not holds_run(folder), settings_for(folder, config, arguments)
    unlearner = create_unlearner(method, settings, found.methods)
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
    replace(situation_of(run, rows, gone), earlier=start.earlier).require(unlearner)
    trained = train_run(run) if is_new else None

    engine, federation = run.engine, run.federation
    before = (
        run.before()
        if not continue_
        else on_device(weights_for(engine.architecture, read_checkpoint(start.path)), run.device)
    )
    retained = federation.without(whole.rows).rows
    with progress.stage(
        f"Unlearning with {unlearner.label}", len(retained) * unlearner.epochs(federation)
    ):
        outcome = carry_out(
            unlearner, Deletion(engine, federation, rows, before, run.history, seed, gone)
        )
    if sent and isinstance(unlearner, Uploaded) and outcome.tally.upload:
        _save(run, sent, outcome.tally.upload, whole, unlearner.until_upload(), start)
    digest = _save(run, path, outcome.after, whole, unlearner, start)

    def accuracies(state: State) -> Accuracies:
        parts = {"forget": rows, "retain": retained, "test": run.split.rows(Role.HOLDOUT)}
        return Accuracies(**{name: engine.accuracy(state, own) for name, own in parts.items()})

    stages = {"before": before, "upload": sent and outcome.tally.upload, "after": outcome.after}
    return UnlearnResult(
        method=unlearner.label,
        settings=unlearner.settings(),
        before=start.path,
        after=path,
        upload=sent,
        sha256=digest,
        forgotten=len(rows),
        holders=len(np.unique(run.split.client[rows])),
        never_trained=request.never_trained,
        accuracy={name: accuracies(state) for name, state in stages.items() if state},
        seconds=outcome.seconds,
        rounds=outcome.tally.rounds,
        bytes_sent=outcome.tally.bytes_sent,
        history_remains=len(run.history) > 0,
        trained=trained,
        request=request.terms,
    )


def _save(
    run: Run, path: Path, model: State, request: Request, unlearner: Unlearner, start: _Start
) -> str:
    content = serialise(model)
    digest = hashlib.sha256(content).hexdigest()
    Ledger(run.folder).record(
        digest,
        request,
        unlearner.label,
        unlearner.model_dump(by_alias=True, mode="json", fallback=repr),
        file=relative_to(run.folder)(str(path)),
        earlier=start.earlier,
    )
    write_whole(path, content)
    return digest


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
    _check_destination("--out", path, folder, force)
    if upload:
        if not isinstance(unlearner, Uploaded):
            sending = [name for name, kind in UNLEARNERS.items() if issubclass(kind, Uploaded)]
            raise InputError(
                f"--upload: {unlearner.label} has none. These do: {some(sending, 40)}."
            )
        if upload.resolve() == path.resolve():
            raise InputError(f"{upload}: is the after model's name too. Use another --upload.")
        _check_destination("--upload", upload, folder, force)


def _check_destination(option: str, path: Path, folder: Path, force: bool) -> None:
    own = [(folder / name).resolve() for name in (BEFORE, HISTORY, PRIVATE)]
    if any(path.resolve().is_relative_to(part) for part in own):
        raise InputError(
            f"{path}: is part of the run, which is never replaced. Use another {option}."
        )
    if path.suffix != ".safetensors":
        raise InputError(
            f"{path}: checkpoints are written as safetensors. End {option} in .safetensors."
        )
    if path.exists() and not force:
        raise InputError(
            f"{path}: exists. Use {option} for another name, or --force to replace it."
        )
