"""Trying defenses on one half of the records, and confirming the choice on the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fuaudit import progress
from fuaudit.audit.audit import judge_pair
from fuaudit.audit.checks import CHECKS
from fuaudit.audit.gate import accuracy_check
from fuaudit.audit.preparation import Prepared, prepare
from fuaudit.audit.result import AuditResult, Check, Verdict
from fuaudit.errors import InputError
from fuaudit.models.state import State
from fuaudit.seeds import derive, new_secret
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.defenses import parse_defenses
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.released import defended, released
from fuaudit.studies.costs import carry_out
from fuaudit.studies.result import Trial
from fuaudit.studies.yardstick import Arena

ON_OUTPUTS = ["temperature:4", "top-k:1", "noise:0.3", "label-only"]
ON_RELEASE = ["clip-noise:0.15", "clip-noise:0.3", "clip-noise:0.6", "prune:0.6", "quantize:3"]
IN_TRAINING = ["update-noise:0.03", "update-noise:0.08", "weight-decay:0.005", "dropout:0.5"]
IN_TRAINING += ["label-smoothing:0.1", "dp:8"]
WITH_TRAINING = "clip-noise:0.2"
SEARCH_SHADOWS = 12
CONFIRMATIONS = 2

Setting = list[Defense]
Retrainer = Callable[[Setting, int], Arena]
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
    arena: Arena
    options: AuditOptions
    limits: Limits
    retrainer: Retrainer | None
    """Given where the run knows the method, which can then be run again too."""

    def search(self, settings: Sequence[Setting]) -> list[Tried]:
        """Settings that train alike share their shadows."""
        groups: dict[str, list[Setting]] = {}
        for setting in [[], *settings]:
            groups.setdefault(str([own for own in setting if own.stage == "training"]), []).append(
                setting
            )
        options = self.options.under(
            {"shadows": self.options.shadows or SEARCH_SHADOWS + 12 * self._needs_more}
        )
        tried = []
        with progress.stage(f"Trying {len(settings)} defenses", len(settings) + 1) as advance:
            for group in groups.values():
                with progress.unheard():
                    tried += self._run(group, options, half=0)
                advance(len(group))
        return tried

    @property
    def _needs_more(self) -> bool:
        return len(self.arena.case.deleted_classes) > 0 or len(self.arena.case.unlearners) > 1

    def confirm(self, setting: Setting) -> Tried:
        options = self.options.under({"seed": derive(self.options.seed, "confirm")})
        with (
            progress.stage(f"Confirming {' + '.join(map(str, setting)) or 'no defense'}", 1),
            progress.unheard(),
        ):
            return self._run([setting], options, half=1)[0]

    def _run(self, group: Sequence[Setting], options: AuditOptions, half: int) -> list[Tried]:
        try:
            training = [own for own in group[0] if own.stage == "training"]
            arena = (
                self.retrainer(training, options.seed)
                if training and self.retrainer
                else self.arena
            )
            at_the_end, case = self.retrainer is None, arena.case
            releases = {str(own): own for own in (_at(setting, "release") for setting in group)}
            rivals = [
                [defended(m, own, at_the_end=at_the_end) for m in case.unlearners]
                for own in releases.values()
            ]
            served = list(
                {str(own): own for setting in group for own in _at(setting, "outputs")}.values()
            )
            prepared = prepare(replace(case, rivals=rivals, defenses=served), options)
            tried = []
            for setting in group:
                after = self._after(arena, setting, options.seed)
                own = prepared.of_rival(list(releases).index(str(_at(setting, "release"))), setting)
                tried.append(Tried(setting, self._judged(own, after, setting, half), after))
            return tried
        except InputError as error:
            if not group[0]:
                raise
            return [
                Tried(own, Trial(defenses=[*map(str, own)], reason=str(error))) for own in group
            ]

    def _after(self, arena: Arena, setting: Setting, seed: int) -> State:
        case = arena.case
        if not self.retrainer or all(own.stage == "outputs" for own in setting):
            return released(
                case.engine.architecture, case.after, case.before, setting, new_secret()
            )
        return carry_out(
            defended(case.unlearners[0], setting, new_secret()), arena.deletion(seed)
        ).after

    def _judged(self, prepared: Prepared, after: State, setting: Setting, half: int) -> Trial:
        own = prepared.on_half(half)
        result: AuditResult = judge_pair(own, after, self.limits, {})
        # The cost counts from the model that the user has, not from one that was trained anew.
        case, sample = own.observer.case, own.observer.sample
        rows = sample.rows[sample.test]
        old, new = (case.engine.predict(s, rows).utility for s in (self.arena.case.before, after))
        drop = accuracy_check(old, new, sample.groups[sample.test], self.limits.accuracy_drop)
        checks = result.checks | {"accuracy_drop": drop}
        if half and _worst(checks) == Verdict.PASS:
            every = judge_pair(prepared, after, self.limits, {}).checks
            checks |= {
                name: check for name, check in every.items() if check.verdict == Verdict.FAIL
            }
        return Trial(
            defenses=[*map(str, setting)],
            verdict=_worst(checks),
            checks=checks,
            test_accuracy=new.mean(dtype=float),
        )


def _at(setting: Setting, stage: str) -> Setting:
    return [own for own in setting if own.stage == stage]


def _worst(checks: dict[str, Check]) -> Verdict:
    return max((check.verdict for check in checks.values()), key=lambda own: own.severity)


def promising(tried: Sequence[Tried]) -> list[Tried]:
    """Those whose values lie within the limits, cheapest first. Training anew is the dearest cost,
    and half a point of accuracy decides nothing."""

    def is_within(name: str, check: Check) -> bool:
        floor, ceiling = CHECKS[name].allowed(check.limit)
        if check.verdict != Verdict.INCONCLUSIVE or check.value is None:
            return check.verdict.severity <= Verdict.PASS.severity
        return floor <= check.value <= ceiling

    def cost(own: Tried) -> tuple[bool, bool, bool, int, int]:
        points = round(200 * max(0, own.trial.checks["accuracy_drop"].value or 0))
        return (
            own.trial.verdict != Verdict.PASS,
            bool(own.setting),
            bool(_at(own.setting, "training")),
            points,
            len(own.setting),
        )

    within = (
        t
        for t in tried
        if t.trial.checks and all(is_within(*own) for own in t.trial.checks.items())
    )
    return sorted(within, key=cost)[:CONFIRMATIONS]


def least_leaky(tried: Sequence[Tried], limits: Limits) -> Tried | None:
    """Among those within the limit on accuracy."""

    def leakage(own: Tried) -> float:
        return max(
            abs((own.trial.checks[name].value or 0.5) - 0.5)
            for name in ("deletion_auc", "residual_auc")
        )

    useful = [
        t
        for t in tried
        if t.trial.checks and (t.trial.checks["accuracy_drop"].value or 0) <= limits.accuracy_drop
    ]
    return min(useful, key=leakage, default=None)
