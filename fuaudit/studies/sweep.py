"""Trying defenses on one half of the records, and confirming the choice on the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap

from fuaudit import progress
from fuaudit.audit.audit import audit_half
from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import Check, Verdict
from fuaudit.errors import InputError
from fuaudit.models.state import State
from fuaudit.seeds import derive, new_secret
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.costs import carry_out
from fuaudit.simulation.defenses import parse_defenses
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.released import defended, released
from fuaudit.simulation.engine.engine import network_of
from fuaudit.sources.tables import SharedShadows
from fuaudit.studies.experiment import Experiment
from fuaudit.studies.result import Trial

ON_OUTPUTS = ["temperature:4", "top-k:1", "noise:0.3", "label-only"]
ON_RELEASE = ["clip-noise:0.15", "clip-noise:0.3", "clip-noise:0.6", "prune:0.6", "quantize:3"]
IN_TRAINING = ["update-noise:0.03", "update-noise:0.08", "weight-decay:0.005", "dropout:0.5"]
IN_TRAINING += ["label-smoothing:0.1", "dp:8"]
WITH_TRAINING = "clip-noise:0.2"
SEARCH_SHADOWS = 12
CONFIRMATIONS = 2

Setting = list[Defense]
Retrainer = Callable[[Setting, int], Experiment]
"""Trains the run anew, under these defenses and with this seed."""


def settings_of(specs: Sequence[str]) -> list[Setting]:
    """In each, `+` joins defenses that are used together."""
    return [parse_defenses(spec.split("+"), "outputs", "training", "release") for spec in specs]


def usual_settings(threat: str, can_retrain: bool) -> list[Setting]:
    specs = [*ON_OUTPUTS * (threat == "black-box"), *ON_RELEASE]
    for first in IN_TRAINING if can_retrain else ():
        specs += [first, f"{first}+{WITH_TRAINING}"]
    return settings_of(specs)


@dataclass(frozen=True)
class Tried:
    setting: Setting
    trial: Trial
    after: State | None = None


@dataclass(frozen=True)
class Sweep:
    experiment: Experiment
    options: AuditOptions
    limits: Limits
    retrainer: Retrainer | None
    """Given where the run knows the method, which can then be run again too."""

    def search(self, settings: Sequence[Setting]) -> list[Tried]:
        """Settings that train alike share their shadows."""
        groups: dict[str, list[Setting]] = {}
        for setting in [[], *settings]:
            groups.setdefault(str(_at(setting, "training")), []).append(setting)
        case = self.experiment.case
        needs_more = len(case.sets.deleted_classes) > 0 or len(case.methods) > 1
        options = self.options.under(
            {"shadows": self.options.shadows or SEARCH_SHADOWS * (1 + needs_more)}
        )
        tried = []
        with progress.stage(f"Trying {len(settings)} defenses", len(settings) + 1) as advance:
            for group in groups.values():
                with progress.unheard():
                    tried += self._run(group, options, half=0)
                advance(len(group))
        return tried

    def confirm(self, setting: Setting) -> Tried:
        options = self.options.under({"seed": derive(self.options.seed, "confirm")})
        with (
            progress.stage(f"Confirming {' + '.join(map(str, setting)) or 'no defense'}", 1),
            progress.unheard(),
        ):
            return self._run([setting], options, half=1)[0]

    def _run(self, group: Sequence[Setting], options: AuditOptions, half: int) -> list[Tried]:
        try:
            experiment, training = self.experiment, _at(group[0], "training")
            if training and self.retrainer:
                experiment = self.retrainer(training, options.seed)
            case, at_the_end = experiment.case, self.retrainer is None
            releases = {str(_at(setting, "release")): setting for setting in group}
            variants = [
                [defended(m, s, at_the_end=at_the_end) for m in case.methods]
                for s in releases.values()
            ]
            served = {
                str(defense): defense for setting in group for defense in _at(setting, "outputs")
            }
            shared = SharedShadows.train(
                replace(case, defenses=[*served.values()]), options, variants
            )
            # The cost counts from the model that the user has, not from one that was trained anew.
            scorer, tried = shared.target.scorer, []
            original = scorer.score(self.experiment.case.before, scorer.rows).utility
            for setting in group:
                after, variant = (
                    self._after(experiment, setting, options.seed),
                    str(_at(setting, "release")),
                )
                table = shared.table(
                    experiment.learner.model(after), [*releases].index(variant), setting
                )
                result = audit_half(replace(table, reference_utility=original), half, self.limits)
                trial = Trial(
                    defenses=result.defenses,
                    verdict=result.verdict,
                    checks=result.checks,
                    test_accuracy=result.accuracy["after"].test,
                )
                tried.append(Tried(setting, trial, after))
            return tried
        except InputError as error:
            if not group[0]:
                raise
            return [Tried(s, Trial(defenses=[*map(str, s)], reason=str(error))) for s in group]

    def _after(self, experiment: Experiment, setting: Setting, seed: int) -> State:
        if not self.retrainer or all(defense.stage == "outputs" for defense in setting):
            after = network_of(experiment.case.after)
            return released(
                after.learner.architecture, after.weights, experiment.before, setting, new_secret()
            )
        method = defended(experiment.case.methods[0], setting, new_secret())
        return carry_out(method, experiment.deletion(seed)).after


def _at(setting: Setting, stage: str) -> Setting:
    return [defense for defense in setting if defense.stage == stage]


def promising(tried: Sequence[Tried]) -> list[Tried]:
    """Those whose values lie within the limits, cheapest first. Training anew is the dearest cost,
    and half a point of accuracy decides nothing."""

    def is_within(name: str, check: Check) -> bool:
        floor, ceiling = CHECKS[name].allowed(check.limit)
        if check.verdict != Verdict.INCONCLUSIVE or check.value is None:
            return check.verdict.severity <= Verdict.PASS.severity
        return floor <= check.value <= ceiling

    def cost(option: Tried) -> tuple[bool, bool, bool, int, int]:
        setting, trial = option.setting, option.trial
        points = round(200 * max(0, trial.checks["accuracy_drop"].value or 0))
        is_retrained = bool(_at(setting, "training"))
        return trial.verdict != Verdict.PASS, bool(setting), is_retrained, points, len(setting)

    within = (
        t for t in tried if t.trial.checks and all(starmap(is_within, t.trial.checks.items()))
    )
    return sorted(within, key=cost)[:CONFIRMATIONS]


def least_leaky(tried: Sequence[Tried], limits: Limits) -> Tried | None:
    """Among those within the limit on accuracy."""

    def leakage(option: Tried) -> float:
        return max(
            abs((option.trial.checks[name].value or 0.5) - 0.5)
            for name in ("deletion_auc", "residual_auc")
        )

    useful = [
        t
        for t in tried
        if t.trial.checks and (t.trial.checks["accuracy_drop"].value or 0) <= limits.accuracy_drop
    ]
    return min(useful, key=leakage, default=None)
