"""From a case to its score tables."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from fuaudit.audit.attacks import needs_of, signals_of
from fuaudit.audit.audit import audit, needs_relearning
from fuaudit.audit.result import AuditResult
from fuaudit.audit.table import Analysis, ScoreTable, Shadows
from fuaudit.errors import InputError
from fuaudit.models.protocols import Model
from fuaudit.references.groups import FEWEST_CLASS_REFERENCES
from fuaudit.references.jobs import Variants
from fuaudit.references.pool import ShadowPool
from fuaudit.scoring.case import Case
from fuaudit.scoring.target import Target, lineup_for
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.engine.precision import fast_products
from fuaudit.sources.columns import column_table

SHADOWS_PER_SHARE = 8


def audit_case(
    case: Case, options: AuditOptions, limits: Limits, baseline: AuditResult | None = None
) -> AuditResult:
    with fast_products(), closing(score_tables(case, options, limits)) as tables:
        return audit(tables, limits, baseline)


def score_tables(
    case: Case, options: AuditOptions, limits: Limits | None = None
) -> Generator[ScoreTable, None, None]:
    """One for each interim analysis. A table's shadows train only when it is asked for.

    With `limits`, the relearning test is left out where it could change nothing under them.
    """
    if case.context.columns:
        yield column_table(case, options)
        return
    if not case.trainer:
        options = options.under({"shadows": 0})
    target, table = Target.of(case, options), None
    if not case.trainer or options.shadows == 0:
        yield target.table(case.after, case.defenses)
        return
    with closing(ShadowPool(case.trainer, target, options)) as pool:
        for analysis, count in analyses(pool, options).items():
            shadows = pool.shadows(count)
            if shadows.trained + shadows.cached < count:
                yield _cut_short(target, shadows, options)
                return
            table = table or target.table(case.after, case.defenses)
            table = replace(table, shadows=shadows, analysis=analysis)
            yield (table := _completed(target, table, case.after, limits))


def _completed(
    target: Target, table: ScoreTable, after: Model, limits: Limits | None
) -> ScoreTable:
    if "relearned" in table.target.signals or (limits and not needs_relearning(table, limits)):
        return table
    return target.with_relearning(table, after)


def analyses(pool: ShadowPool, options: AuditOptions) -> dict[Analysis, int]:
    """The number of shadows at each: the planned one, for a costly model half first, then twice."""
    target, planned = pool.target, planned_shadows(pool.target, options)
    is_fixed = options.shadows is not None or "online" in needs_of(target.lineup)
    if is_fixed or not target.case.context.knows_forget or len(target.case.sets.deleted_classes):
        return {"final": planned}
    if pool.trainer.is_costly(pool.work(pool.plan(planned))):
        return {"early": planned // 2, "planned": planned, "final": 2 * planned}
    return {"planned": planned, "final": 2 * planned}


def planned_shadows(target: Target, options: AuditOptions) -> int:
    if options.shadows is not None:
        return options.shadows
    case, lineup = target.case, target.lineup
    methods = len(case.methods) if lineup.deletion else None
    return default_shadows(
        methods, len(case.sets.deleted_classes) > 0, "online" in needs_of(lineup)
    )


def default_shadows(methods: int | None, whole_class: bool = False, online: bool = False) -> int:
    """Pairs, a mix of methods, a deleted class and online attacks each need shadows of their own.

    `methods` is None where no pair is attacked.
    """
    shares = 1 if methods is None else 2 + (methods > 1)
    return SHADOWS_PER_SHARE * (shares + 2 * whole_class) * (1 + online)


def _cut_short(target: Target, shadows: Shadows, options: AuditOptions) -> ScoreTable:
    """With the attacks that the finished shadows allow."""
    case, options = target.case, options.under({"attacks": []})
    if shadows.reference_count < 2 or not shadows.pairs:
        if not case.context.knows_forget:
            raise InputError("--budget: ran out before any shadow was done. Give more time.")
        options, shadows = (
            options.under({"shadows": 0}),
            Shadows(trained=shadows.trained, cached=shadows.cached),
        )
    if len(shadows.without_class) < FEWEST_CLASS_REFERENCES:
        shadows = replace(shadows, without_class=[])
    lineup = lineup_for(case, target.scorer.sample, options)
    target = replace(
        target, lineup=lineup, scorer=replace(target.scorer, signals=signals_of(lineup))
    )
    table = target.table(case.after, case.defenses)
    return replace(table, shadows=shadows, is_cut_short=True)


@dataclass(frozen=True)
class SharedShadows:
    """The costly part of an audit, for the after models of several methods or defenses."""

    target: Target
    shadows: Shadows

    @classmethod
    @fast_products()
    def train(cls, case: Case, options: AuditOptions, variants: Variants) -> "SharedShadows":
        if case.context.columns:
            raise InputError("A deletion of columns is audited by `fuaudit attack` alone.")
        assert case.trainer
        target = Target.of(replace(case, methods=[*variants[0]]), options)
        with closing(ShadowPool(case.trainer, target, options, variants)) as pool:
            return cls(target, pool.shadows(planned_shadows(target, options)))

    @fast_products()
    def table(
        self,
        after: Model,
        variant: int = 0,
        defenses: Sequence[Defense] = (),
        limits: Limits | None = None,
    ) -> ScoreTable:
        if variant in self.shadows.failures:
            raise InputError(f"Unlearning a shadow failed. {self.shadows.failures[variant]}")
        pairs = [pair for pair in self.shadows.pairs if pair.variant in (variant, None)]
        table = replace(
            self.target.table(after, defenses), shadows=replace(self.shadows, pairs=pairs)
        )
        return _completed(self.target, table, after, limits)
