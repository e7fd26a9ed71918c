"""Many methods on one deletion. They share shadows, and one that fails takes no other with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuaudit import progress
from fuaudit.audit import intervals
from fuaudit.audit.audit import audit
from fuaudit.audit.checks import worst
from fuaudit.audit.result import AuditResult, Check, Figure
from fuaudit.errors import InputError, cause_of
from fuaudit.models.state import State
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.costs import PeakMemory, carry_out
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.sources.tables import SharedShadows
from fuaudit.studies.experiment import Experiment
from fuaudit.studies.result import MethodResult
from fuaudit.studies.retrained import RetrainedBaseline


@dataclass
class Entrant:
    method: Unlearner
    afters: list[State] = field(default_factory=list)
    figures: list[dict[str, float]] = field(default_factory=list)
    audits: list[AuditResult] = field(default_factory=list)
    failure: str | None = None
    obstacle: str | None = None

    @contextmanager
    def guarded(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failure = f"While {doing}: {cause_of(error)}"

    def result(self) -> MethodResult:
        if self.obstacle:
            return MethodResult(
                name=self.method.label, status="skipped", reason=f"It {self.obstacle}."
            )
        names = self.figures[0] if self.figures else {}
        means = {n: _mean(n, [seed[n] for seed in self.figures if n in seed]) for n in names}
        audits = [] if self.failure else self.audits
        checks = {
            n: _pooled([a.checks[n] for a in audits]) for first in audits[:1] for n in first.checks
        }
        return MethodResult(
            name=self.method.label,
            status="failed" if self.failure else "done",
            reason=self.failure,
            settings=self.method.settings(),
            verdict=worst(checks, *checks) if checks else None,
            checks=checks,
            figures={name: Figure.of(mean) for name, mean in means.items()},
        )


def measure(
    experiment: Experiment, entrants: Sequence[Entrant], baselines: Sequence[RetrainedBaseline]
) -> None:
    with progress.stage("Unlearning with each method", len(entrants)) as advance:
        for entrant in entrants:
            with entrant.guarded("unlearning"):
                # In a pass of its own, since counting slows the method down.
                with progress.muted(), PeakMemory() as memory:
                    carry_out(entrant.method, experiment.deletion(baselines[0].seed))
                for baseline in baselines:
                    after, figures = baseline.measure(experiment, entrant.method)
                    entrant.afters.append(after)
                    entrant.figures.append(figures)
                entrant.figures[0]["peak_bytes"] = memory.peak
            advance(1)


def audit_each(
    experiment: Experiment, entrants: Sequence[Entrant], options: AuditOptions, limits: Limits
) -> None:
    entrants = [entrant for entrant in entrants if not entrant.failure]
    if not entrants:
        return
    try:
        shared = SharedShadows.train(experiment.case, options, [[e.method] for e in entrants])
    except InputError as error:
        for entrant in entrants:
            entrant.failure = f"While preparing the audit: {error}"
        return
    with progress.stage("Auditing each method", len(entrants)) as advance, progress.unheard():
        for at, entrant in enumerate(entrants):
            with entrant.guarded("auditing"):
                for previous, after in zip([None, *entrant.afters], entrant.afters, strict=False):
                    is_same = previous and all(after[name].equal(previous[name]) for name in after)
                    if not is_same:
                        entrant.audits.append(
                            audit(
                                [shared.table(experiment.learner.model(after), at, limits=limits)],
                                limits,
                            )
                        )
            advance(1)


def _mean(name: str, values: Sequence[float]) -> intervals.Estimate:
    """Student's interval knows no bounds. A family's measure of accuracy may be below 0."""
    value, low, high = intervals.mean(values)
    is_share = name.endswith("accuracy") or name in ("agreement", "distance")
    low, high = np.clip([low, high], 0 if min(values) >= 0 else -np.inf, 1 if is_share else np.inf)
    return intervals.Estimate(value, float(low), float(high))


def _pooled(checks: Sequence[Check]) -> Check:
    values: Any = np.array([[check.value, check.low, check.high] for check in checks], float)
    if np.isnan(values).any():
        return max(checks, key=lambda check: (check.verdict.severity, check.value or 0))
    pooled = {"value": values[:, 0].mean(), "low": values[:, 1].min(), "high": values[:, 2].max()}
    gravest = max(checks, key=lambda check: check.verdict.severity)
    return gravest.model_copy(update={name: float(value) for name, value in pooled.items()})
