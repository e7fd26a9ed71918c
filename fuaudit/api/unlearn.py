"""`fuaudit unlearn`."""

import hashlib
import os
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from pydantic import Field

from fuaudit import progress
from fuaudit.api.arguments import TrainArguments, settings_for, with_arguments
from fuaudit.api.sources import read_named
from fuaudit.api.train import TrainResult, plan_run, train_run
from fuaudit.audit.result import Accuracies
from fuaudit.data.partitions import Role
from fuaudit.data.requests import FORMS, Request, resolve_request, scopes_of
from fuaudit.data.tables import column_key
from fuaudit.data.tensors import serialise
from fuaudit.engine.devices import resolve_device
from fuaudit.errors import InputError, some
from fuaudit.federated.ledger import Ledger
from fuaudit.federated.run import AFTER, BEFORE, HISTORY, PRIVATE, Run, holds_run, open_run
from fuaudit.files import PathLike, write_whole
from fuaudit.models.state import State, non_finite
from fuaudit.schema import Result
from fuaudit.settings import Settings
from fuaudit.unlearners import UNLEARNERS, create_unlearner
from fuaudit.unlearners.base import Unlearner
from fuaudit.usercode import names_code, same_code


class UnlearnResult(Result):
    schema_version: int = Field(default=1, serialization_alias="schema")
    method: str
    settings: dict[str, Any]
    before: Path
    after: Path
    sha256: str
    forgotten: int
    never_trained: int
    """Rows that the request listed, but that were not training rows."""
    accuracy: dict[str, Accuracies]
    seconds: float
    trained: TrainResult | None
    """The run, if this call had to train it."""
    request: list[str] = Field(exclude=True)


def unlearn(
    method: str,
    *,
    forget: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    dir: PathLike = ".",
    device: str = "auto",
    force: bool = False,
    **arguments: Unpack[TrainArguments],
) -> UnlearnResult:
    """Remove records from the run's before model, and write `after.safetensors` or `out`.

    In a folder with no run, it first trains one with `train`'s arguments.
    """
    folder, unlearner = Path(dir), create_unlearner(method, settings)
    path = Path(out) if out else folder / AFTER
    _check_destination(path, folder, force)
    is_new, found = not holds_run(folder), settings_for(folder, config, arguments)
    forget = forget or found.data.forget
    if is_new:
        run = plan_run(folder, arguments, config, device, force)
        forget = forget or f"client:{_first_client(run)}"
    else:
        source = arguments.get("data")
        is_file = (
            isinstance(source, str | os.PathLike)
            and not names_code(source)
            and Path(source).exists()
        )
        named = {"model": arguments.get("model"), "data": source if is_file else None}
        run = open_run(folder, with_arguments(found, named), resolve_device(device))
        check_same_training(run, with_arguments(Settings(), arguments))
        if (
            source is not None
            and read_named(source, run.manifest.data.label, "the data").sha256 != run.data.sha256
        ):
            raise InputError(f"{folder}: holds a run on other --data. Use another --dir.")
    seed = arguments.get("seed")
    seed = run.federation.seed if seed is None else seed
    request = _request(run, forget, seed)
    check_supported(unlearner, request, run)
    trained = train_run(run) if is_new else None

    engine, federation, before = run.engine, run.federation, run.before()
    retained = federation.without(request.rows).rows
    with progress.stage(f"Unlearning with {method}", len(retained) * unlearner.epochs(federation)):
        started = time.perf_counter()
        program = unlearner.program(engine, federation, request.rows, before, run.history, seed)
        (after,) = engine.run([program])
        seconds = time.perf_counter() - started
    if non_finite(after):
        raise InputError(f"{method} diverged to NaN weights. Try other settings or another method.")

    content = serialise(after)
    sha256 = hashlib.sha256(content).hexdigest()
    Ledger(folder).record(sha256, request, unlearner.name, unlearner.model_dump(by_alias=True))
    write_whole(path, content)

    def accuracies(state: State) -> Accuracies:
        parts = {"forget": request.rows, "retain": retained, "test": run.split.rows(Role.HOLDOUT)}
        return Accuracies(**{name: engine.accuracy(state, rows) for name, rows in parts.items()})

    return UnlearnResult(
        method=unlearner.name,
        settings=unlearner.model_dump(by_alias=True),
        before=folder / BEFORE,
        after=path,
        sha256=sha256,
        forgotten=len(request.rows),
        never_trained=request.never_trained,
        accuracy={"before": accuracies(before), "after": accuracies(after)},
        seconds=seconds,
        trained=trained,
        request=request.terms,
    )


def check_supported(unlearner: Unlearner, request: Request, run: Run) -> None:
    scopes = scopes_of(request.rows, run.split, run.manifest.encoding.class_numbers(run.data))
    if not scopes & unlearner.scopes:
        serving = [name for name, method in UNLEARNERS.items() if scopes & method.scopes]
        raise InputError(
            f"{unlearner.name} can only remove a whole {' or '.join(sorted(unlearner.scopes))}. "
            f"For {' '.join(request.terms)}, use {some(serving)}."
        )


def _check_destination(path: Path, folder: Path, force: bool) -> None:
    own = [(folder / name).resolve() for name in (BEFORE, HISTORY, PRIVATE)]
    if any(path.resolve().is_relative_to(part) for part in own):
        raise InputError(f"{path}: is part of the run, which is never replaced. Use another --out.")
    if path.suffix != ".safetensors":
        raise InputError(
            f"{path}: checkpoints are written as safetensors. End --out in .safetensors."
        )
    if path.exists() and not force:
        raise InputError(f"{path}: exists. Use --out for another name, or --force to replace it.")


def _first_client(run: Run) -> str:
    first = min(run.federation.clients)
    return run.split.names[first] or str(first) if run.split.names else str(first)


def check_same_training(run: Run, asked: Settings, but: Collection[str] = ()) -> None:
    """Refuses settings that contradict the run, since they could only be ignored."""
    stored = run.manifest.settings(run.folder)
    same = {
        name: value == getattr(stored.training, name)
        for name, value in asked.training.given().items()
        if name not in (*but, "seed")
    }
    same |= {
        "model": asked.model.name is None or same_code(asked.model.name, stored.model.name),
        "drop": asked.data.drop in ([], stored.data.drop),
        "label": column_key(asked.data.label or "") in ("", column_key(stored.data.label or "y")),
    }
    if differing := [name for name in same if not same[name]]:
        options = some(f"--{name.replace('_', '-')}" for name in differing)
        raise InputError(
            f"{run.folder}: holds a run that was trained with another {options}. Leave that out, "
            "or use another --dir."
        )


def _request(run: Run, forget: str | Sequence[str] | None, seed: int) -> Request:
    if forget:
        terms = [forget] if isinstance(forget, str) else forget
        return resolve_request(terms, run.data, run.split, seed)
    if latest := Ledger(run.folder).latest():
        return latest.request
    raise InputError(f"Say what to forget, with --forget {FORMS}.")
