"""From the arguments that name a pair to its case, wherever it came from."""

from dataclasses import dataclass, replace
from functools import cached_property

from fuaudit.arguments import Arguments, with_keywords
from fuaudit.errors import InputError
from fuaudit.models.checkpoints import Weights
from fuaudit.runs.folder import holds_run
from fuaudit.runs.ledger import Entry, Ledger
from fuaudit.runs.run import Run
from fuaudit.scoring.case import Case
from fuaudit.settings import Limits, Settings
from fuaudit.simulation.defenses import parse_defenses, training_options
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.engine import budget
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.simulation.engine.engine import network_of
from fuaudit.sources.external import external_case
from fuaudit.sources.run import case_of_run


@dataclass(frozen=True)
class ReadPair:
    case: Case
    settings: Settings
    limits: Limits
    run: Run | None
    ledger: Ledger

    @cached_property
    def entry(self) -> Entry | None:
        """The after model's, if the folder's run or recording made it."""
        return self.ledger.entry_of(self.case.context.inputs["after"].sha256)

    @property
    def is_outdated(self) -> bool:
        """Whether the folder has a request that the after model does not keep."""
        return bool(self.entry and not self.ledger.is_kept_by(self.entry.request))


def read_pair(before: Weights, after: Weights, arguments: Arguments) -> ReadPair:
    folder, limits, held = arguments.folder, arguments.audit_limits(), arguments.objects
    budget.allow(arguments.settings.audit.budget)
    defenses = parse_defenses(arguments.settings.audit.defense, "outputs", "training", "release")
    settings = with_keywords(arguments.settings, training_options(defenses))
    device, run = resolve_device(arguments.device), None
    if holds_run(folder) and not (settings.data.shadow or "shadow" in held):
        case, run = case_of_run(folder, before, after, settings, held, device)
    else:
        case = external_case(folder, before, after, settings, held, device)
    if any(defense.stage != "outputs" or not case.has_logits for defense in defenses):
        network_of(case.before)
    defenses, methods = (
        [defense for defense in defenses if defense not in case.defenses],
        case.methods,
    )
    imitated = methods[0].label if len(methods) == 1 else "a mix of methods"
    if claimed := [defense for defense in defenses if defense.stage == "release"]:
        if run and run.ledger.entry_of(case.context.inputs["after"].sha256):
            raise InputError(
                f"--defense {claimed[0]}: the run made the after model without it. Leave it out."
            )
        # The claim cannot be checked, and shadows that all had it would blind the attacks if false.
        methods = [
            m for plain in methods for m in (plain, defended(plain, claimed, at_the_end=True))
        ]
        imitated += ", with and without the declared defense"
    case = replace(case, methods=methods, defenses=[*case.defenses, *defenses])
    case = case.noting(f"Shadow pairs imitate {imitated}.") if case.trainer else case
    return ReadPair(case, settings, limits, run, run.ledger if run else Ledger(folder))
