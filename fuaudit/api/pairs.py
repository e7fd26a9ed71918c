"""From the arguments that name a pair to its case, wherever it came from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fuaudit.api.arguments import in_memory, settings_for, with_arguments
from fuaudit.api.foreign_pair import case_of_foreign_pair
from fuaudit.api.run_pair import case_of_run
from fuaudit.audit.case import Case
from fuaudit.audit.result import Input
from fuaudit.errors import FILES_READ, InputError
from fuaudit.files import SETTINGS_FILE, PathLike
from fuaudit.models.checkpoints import Weights
from fuaudit.runs.folder import holds_run
from fuaudit.runs.ledger import Entry, Ledger
from fuaudit.runs.run import Run
from fuaudit.settings import AuditOptions, Limits
from fuaudit.settings_file import refuse_loosening
from fuaudit.simulation.defenses import parse_defenses, training_options
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.engine import budget
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.simulation.unlearners import Method


@dataclass(frozen=True)
class ReadPair:
    case: Case
    options: AuditOptions
    limits: Limits
    inputs: dict[str, Input]
    folder: Path
    run: Run | None
    ledger: Ledger

    @cached_property
    def entry(self) -> Entry | None:
        """The after model's, if the folder's run or recording made it."""
        return self.ledger.entry_of(self.inputs["after"].sha256)

    @property
    def method(self) -> str:
        """The one that made the after model, as far as the run recorded it or the user said."""
        if entry := self.entry:
            return ", then ".join([*entry.earlier, entry.method])
        return f"{self.options.unlearner}, as stated" if self.options.unlearner else "not known"


def read_pair(
    before: Weights,
    after: Weights,
    unlearner: Method | None,
    chosen: Mapping[str, object],
    limits: Mapping[str, object] | None,
    config: PathLike | None,
    dir: PathLike | None,
    device: str,
    arguments: Mapping[str, Any],
) -> ReadPair:
    """`chosen` are audit options."""
    FILES_READ.clear()
    beside = Path(before).parent if isinstance(before, str | os.PathLike) else Path()
    folder, own = (
        Path(dir) if dir else beside,
        {"unlearner": unlearner} if callable(unlearner) else {},
    )
    found = settings_for(folder, config, {**arguments, "unlearner": unlearner})
    if not config:
        refuse_loosening(found, folder / SETTINGS_FILE)
    options = found.audit.under(
        {**chosen, "unlearner": None if own else unlearner, "seed": arguments.get("seed")}
    )
    budget.allow(options.budget)
    policy = found.limits.tightened(options.preset).under(limits or {}, "--limit")
    defenses = parse_defenses(options.defense, "outputs", "training", "release")
    arguments = {**arguments, **training_options(defenses), "seed": None}
    settings = with_arguments(found, arguments).under({"audit": options})

    held, run = in_memory(arguments) | own, None
    if holds_run(folder) and not (settings.data.shadow or "shadow" in held):
        case, inputs, run = case_of_run(
            folder, before, after, settings, held, resolve_device(device)
        )
    else:
        case, inputs = case_of_foreign_pair(
            before, after, settings, held, folder, resolve_device(device)
        )
    if any(own.stage != "outputs" or "posteriors" not in case.learner.offers for own in defenses):
        case.engine  # noqa: B018 (refuses any other family)
    defenses = [defense for defense in defenses if defense not in case.defenses]
    imitated, unlearners = "a mix of methods", case.unlearners
    if len(unlearners) == 1:
        imitated = unlearners[0].label
    if claimed := [own for own in defenses if own.stage == "release"]:
        if run and run.ledger.entry_of(inputs["after"].sha256):
            raise InputError(
                f"--defense {claimed[0]}: the run made the after model without it. Leave it out."
            )
        # The claim cannot be checked, and shadows that all had it would blind the attacks if false.
        unlearners = [own for m in unlearners for own in (m, defended(m, claimed, at_the_end=True))]
        imitated += ", with and without the declared defense"
    case = replace(
        case,
        unlearners=unlearners,
        defenses=[*case.defenses, *defenses],
        assumptions=[*case.assumptions, f"Shadow pairs imitate {imitated}."],
    )
    return ReadPair(
        case, options, policy, inputs, folder, run, run.ledger if run else Ledger(folder)
    )
