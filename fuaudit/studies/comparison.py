"""Many methods on one deletion. They share shadows, and one that fails takes no other with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuaudit import progress
from fuaudit.audit import intervals
from fuaudit.audit.audit import judge_pair
from fuaudit.audit.findings import figure
from fuaudit.audit.preparation import prepare
from fuaudit.audit.result import AuditResult, Check
from fuaudit.errors import InputError, cause_of
from fuaudit.models.state import State
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.studies.result import MethodResult
from fuaudit.studies.yardstick import Arena, Yardstick


@dataclass
class Entrant:
    method: Unlearner
    afters: list[State] = field(default_factory=list)
    figures: list[dict[str, float]] = field(default_factory=list)
    audits: list[AuditResult] = field(default_factory=list)
    failure: str | None = None

    @contextmanager
    def guarded(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failure = f"While {doing}: {cause_of(error)}"

    def result(self) -> MethodResult:
        names = self.figures[0] if self.figures else {}
        means = {n: _mean(n, [own[n] for own in self.figures if n in own]) for n in names}
        audits = [] if self.failure else self.audits
        return MethodResult(
            name=self.method.label,
            status="failed" if self.failure else "done",
            reason=self.failure,
            settings=self.method.settings(),
            verdict=max((own.verdict for own in audits), key=lambda v: v.severity, default=None),
            checks={
                n: _pooled([own.checks[n] for own in audits])
                for own in audits[:1]
                for n in own.checks
            },
            figures={name: figure(own) for name, own in means.items()},
        )


def measure(arena: Arena, entrants: Sequence[Entrant], yardsticks: Sequence[Yardstick]) -> None:
    with progress.stage("Unlearning with each method", len(entrants)) as advance:
        for entrant in entrants:
            with entrant.guarded("unlearning"):
                peak = arena.peak_bytes(entrant.method, yardsticks[0].seed)
                for yardstick in yardsticks:
                    after, figures = yardstick.measure(arena, entrant.method)
                    entrant.afters.append(after)
                    entrant.figures.append(figures)
                entrant.figures[0]["peak_bytes"] = peak
            advance(1)


def audit_each(
    arena: Arena, entrants: Sequence[Entrant], options: AuditOptions, limits: Limits
) -> None:
    entrants = [entrant for entrant in entrants if not entrant.failure]
    if not entrants:
        return
    rivals = [[entrant.method] for entrant in entrants]
    try:
        prepared = prepare(replace(arena.case, unlearners=rivals[0], rivals=rivals), options)
    except InputError as error:
        for entrant in entrants:
            entrant.failure = f"While preparing the audit: {error}"
        return
    with progress.stage("Auditing each method", len(entrants)) as advance, progress.unheard():
        for at, entrant in enumerate(entrants):
            with entrant.guarded("auditing"):
                own = prepared.of_rival(at)
                for previous, after in zip([None, *entrant.afters], entrant.afters, strict=False):
                    is_same = previous and all(after[name].equal(previous[name]) for name in after)
                    if not is_same and not entrant.failure:
                        entrant.audits.append(judge_pair(own, after, limits, {}))
            advance(1)


def _mean(name: str, values: Sequence[float]) -> intervals.Estimate:
    """Student's interval knows no bounds. A family's measure of accuracy may be below 0."""
    value, low, high = intervals.mean(values)
    is_share = name.endswith("accuracy") or name in ("agreement", "distance")
    low, high = np.clip([low, high], 0 if min(values) >= 0 else -np.inf, 1 if is_share else np.inf)
    return intervals.Estimate(value, float(low), float(high))


def _pooled(checks: Sequence[Check]) -> Check:
    worst = max(checks, key=lambda check: check.verdict.severity)
    values: Any = np.array([[own.value, own.low, own.high] for own in checks], float)
    if np.isnan(values).any():
        return max(checks, key=lambda check: (check.verdict.severity, check.value or 0))
    pooled = {"value": values[:, 0].mean(), "low": values[:, 1].min(), "high": values[:, 2].max()}
    return worst.model_copy(update={name: float(value) for name, value in pooled.items()})
