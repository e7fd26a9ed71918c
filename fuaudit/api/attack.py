"""`fuaudit attack`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from fuaudit.api.arguments import PairArguments, in_memory, settings_for, with_arguments
from fuaudit.api.foreign_pair import case_of_foreign_pair
from fuaudit.api.run_pair import case_of_run
from fuaudit.audit.audit import audit
from fuaudit.audit.result import AuditResult
from fuaudit.engine.devices import resolve_device
from fuaudit.federated.run import holds_run
from fuaudit.files import PathLike
from fuaudit.models.checkpoints import Weights
from fuaudit.settings_file import SETTINGS_FILE, refuse_loosening
from fuaudit.unlearners import Method


def attack(
    before: Weights,
    after: Weights,
    *,
    unlearner: Method | None = None,
    attacks: str | Sequence[str] | None = None,
    shadows: int | None = None,
    threat: str | None = None,
    limits: Mapping[str, object] | None = None,
    exposed: int | None = None,
    gate: bool | None = None,
    config: PathLike | None = None,
    dir: PathLike | None = None,
    device: str = "auto",
    **arguments: Unpack[PairArguments],
) -> AuditResult:
    """Audit two models, given as paths, modules or state dicts.

    For a pair of a run, which lies in `dir` or beside `before`, that is enough. For any other,
    give the `forget` records and `shadow` data. Raises `InputError` for all that a user can fix.
    """
    beside = Path(before).parent if isinstance(before, str | os.PathLike) else Path()
    folder = Path(dir) if dir else beside
    found = settings_for(folder, config, {**arguments, "unlearner": unlearner})
    if not config:
        refuse_loosening(found, folder / SETTINGS_FILE)
    own = {"unlearner": unlearner} if callable(unlearner) else {}
    chosen = {
        "unlearner": None if own else unlearner,
        "attacks": attacks,
        "shadows": shadows,
        "threat": threat,
    }
    options = found.audit.under(
        chosen | {"exposed": exposed, "gate": gate, "seed": arguments.pop("seed", None)}
    )
    policy = found.limits.under(limits or {}, "--limit")
    settings = with_arguments(found, arguments).under({"audit": options})

    held = in_memory(arguments) | own
    if holds_run(folder) and not (settings.data.shadow or "shadow" in held):
        case, inputs = case_of_run(folder, before, after, settings, held, resolve_device(device))
    else:
        case, inputs = case_of_foreign_pair(
            before, after, settings, held, holds_run(folder), resolve_device(device)
        )
    imitated = case.unlearners[0].label if len(case.unlearners) == 1 else "a mix of methods"
    case = replace(case, assumptions=[*case.assumptions, f"Shadow pairs imitate {imitated}."])
    return audit(case, options, policy, inputs)
