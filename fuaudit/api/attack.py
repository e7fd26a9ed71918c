"""`fuaudit attack`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fuaudit.api.unlearn import check_supported
from fuaudit.audit.audit import audit
from fuaudit.audit.case import Case
from fuaudit.audit.result import AuditResult, Input
from fuaudit.data.partitions import Role
from fuaudit.data.requests import FORMS, Request, resolve_request
from fuaudit.engine.devices import resolve_device
from fuaudit.errors import InputError
from fuaudit.federated.ledger import Ledger
from fuaudit.federated.run import MANIFEST, Run, holds_run, open_run, recipe_of
from fuaudit.files import PathLike, sha256
from fuaudit.models.checkpoints import load_checkpoint
from fuaudit.settings import SETTINGS_FILE, read_settings, refuse_loosening, settings_in
from fuaudit.unlearners import create_unlearner
from fuaudit.unlearners.base import Unlearner

MIX = ("retrain", "finetune")


def attack(
    before: PathLike,
    after: PathLike,
    *,
    forget: str | Sequence[str] | None = None,
    unlearner: str | None = None,
    attacks: str | Sequence[str] | None = None,
    shadows: int | None = None,
    threat: str | None = None,
    limits: Mapping[str, object] | None = None,
    gate: bool | None = None,
    config: PathLike | None = None,
    dir: PathLike | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> AuditResult:
    """Audit a pair of checkpoints of a run: the one in `dir`, or else the one beside `before`."""
    before, after = Path(before), Path(after)
    inputs = {
        "before": Input(sha256=sha256(before), path=before),
        "after": Input(sha256=sha256(after), path=after),
    }
    folder = Path(dir) if dir else before.parent
    settings = read_settings(Path(config)) if config else settings_in(folder)
    if not config:
        refuse_loosening(settings, folder / SETTINGS_FILE)
    chosen = {"unlearner": unlearner, "attacks": attacks, "shadows": shadows, "threat": threat}
    options = settings.audit.under(chosen | {"gate": gate, "seed": seed})
    policy = settings.limits.under(limits or {}, "--limit")
    if not holds_run(folder):
        raise InputError(
            f"{folder / MANIFEST}: is missing, so there is no run to audit. Give --dir."
        )

    run = open_run(folder, settings_in(folder).data, resolve_device(device))
    inputs["data"] = Input(sha256=run.data.sha256, path=Path(run.data.name))
    old, new = [
        load_checkpoint(path, run.engine.architecture, run.device) for path in (before, after)
    ]
    request, own, assumptions = _deletion(run, forget, inputs, after)
    if options.unlearner:
        own = create_unlearner(options.unlearner)
        check_supported(own, request, run)
    unlearners = [own] if own else [create_unlearner(name) for name in MIX]
    assumptions.append(f"Shadow pairs imitate {' and '.join(u.name for u in unlearners)}.")
    training = run.manifest.training.under(settings.training.given())
    federation = replace(run.federation, recipe=recipe_of(training), rounds=training.rounds)
    case = Case(
        run.engine,
        old,
        new,
        forget=request.rows,
        holdout=run.split.rows(Role.HOLDOUT),
        shadow=run.split.rows(Role.SHADOW),
        kind=request.kind,
        federation=federation,
        unlearners=unlearners,
        row_in_file=np.arange(len(run.data)),
        exact_references=training.model_dump() == run.manifest.training.model_dump(),
        assumptions=assumptions,
    )
    return audit(case, options, policy, inputs)


def _deletion(
    run: Run, forget: str | Sequence[str] | None, inputs: Mapping[str, Input], after: Path
) -> tuple[Request, Unlearner | None, list[str]]:
    """The request that the pair answers, and the method if the run knows it."""
    entries = Ledger(run.folder).entries()
    entry = entries.get(inputs["after"].sha256)
    if forget:
        terms = [forget] if isinstance(forget, str) else forget
        request = resolve_request(terms, run.data, run.split, run.federation.seed)
        if not entry or entry.rows != request.rows.tolist():
            return request, None, []
    if entry:
        return entry.request, create_unlearner(entry.method, entry.settings), []
    requests = {tuple(entry.rows) for entry in entries.values()}
    identical = inputs["before"].sha256 == inputs["after"].sha256
    if not requests or (len(requests) > 1 and not identical):
        raise InputError(
            f"{after}: this run did not make it, and has {len(requests)} requests on record. "
            f"Say what was forgotten, with --forget {FORMS}."
        )
    note = "The run did not make the after model, so its latest request is taken to apply."
    return [*entries.values()][-1].request, None, [note]
