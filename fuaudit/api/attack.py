"""`fuaudit attack`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from sklearn.base import BaseEstimator

from fuaudit.api.arguments import PairArguments
from fuaudit.api.brought_back import check_brought_back, later_requests
from fuaudit.api.pairs import read_pair
from fuaudit.api.record import record_of
from fuaudit.audit.audit import audit
from fuaudit.audit.result import AuditResult, Input
from fuaudit.errors import InputError
from fuaudit.files import SETTINGS_FILE, PathLike, sha256
from fuaudit.models.checkpoints import Weights
from fuaudit.report.stored import read_result
from fuaudit.settings import AuditOptions
from fuaudit.simulation.defenses import Specs
from fuaudit.simulation.engine.budget import clock
from fuaudit.simulation.unlearners import Method


def attack(
    before: "Weights | BaseEstimator",
    after: "Weights | BaseEstimator",
    *,
    unlearner: Method | None = None,
    defense: Specs = None,
    attacks: str | Sequence[str] | None = None,
    shadows: int | None = None,
    threat: str | None = None,
    limits: Mapping[str, object] | None = None,
    preset: str | None = None,
    baseline: PathLike | None = None,
    reference: str | None = None,
    deployment: str | None = None,
    exposed: int | None = None,
    gate: bool | None = None,
    budget: str | float | None = None,
    cache: bool | None = None,
    workers: int | str | None = None,
    config: PathLike | None = None,
    dir: PathLike | None = None,
    device: str = "auto",
    **arguments: Unpack[PairArguments],
) -> AuditResult:
    """Audit two models, given as paths, modules, state dicts or fitted scikit-learn estimators.

    For a pair of a run, which lies in `dir` or beside `before`, that is enough. For any other,
    give the `forget` records and `shadow` data. Raises `InputError` for all that a user can fix.
    """
    options: dict[str, object] = {
        "attacks": attacks,
        "shadows": shadows,
        "threat": threat,
        "exposed": exposed,
    }
    options |= {
        "gate": gate,
        "defense": defense,
        "preset": preset,
        "reference": reference,
        "deployment": deployment,
    }
    options |= {"budget": budget, "cache": cache, "workers": workers}
    options["baseline"] = baseline and str(baseline)
    with clock():
        pair = read_pair(before, after, unlearner, options, limits, config, dir, device, arguments)
        earlier, inputs = _baseline(pair.options), pair.inputs
        if pair.options.baseline:
            inputs = inputs | {"baseline": Input(sha256=sha256(Path(pair.options.baseline)))}
        case = replace(
            pair.case,
            brought_back=check_brought_back(pair),
            assumptions=[*pair.case.assumptions, *later_requests(pair)],
        )
        result = audit(case, pair.options, pair.limits, inputs, earlier)

    given = {
        **arguments,
        **options,
        "unlearner": unlearner,
        "limits": limits,
        "config": config,
        "dir": dir,
    }
    record = record_of(before, after, given, pair.options, pair.method)
    record.files["settings"] = os.path.relpath(config or pair.folder / SETTINGS_FILE)
    return result.model_copy(update={"record": record})


def _baseline(options: AuditOptions) -> AuditResult | None:
    if not options.baseline:
        return None
    earlier = read_result(Path(options.baseline))
    if not isinstance(earlier, AuditResult) or earlier.threat != options.threat:
        raise InputError(
            f"{options.baseline}: is no audit under the {options.threat} threat. Give one as "
            f"--baseline."
        )
    return earlier
