"""Each check's estimate, from the score table and the attacks' scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.stats import combine_pvalues

from fuaudit.arrays import Floats
from fuaudit.audit.attacks import ATTACKS, Attacked
from fuaudit.audit.attacks.evidence import Evidence
from fuaudit.audit.attacks.learning import likeness
from fuaudit.audit.checks import FALSE_POSITIVE_RATE
from fuaudit.audit.class_influence import measure_class_influence
from fuaudit.audit.context import Context
from fuaudit.audit.estimates import Reading
from fuaudit.audit.influence import Layout, measure_influence, sharpest_blend
from fuaudit.audit.intervals import (
    Estimate,
    auc,
    fewest_negatives,
    for_groups,
    p_values,
    paired_drop,
    tpr,
)
from fuaudit.audit.result import Verdict
from fuaudit.audit.table import Sample, ScoreTable
from fuaudit.seeds import generator

MOST_REFERENCES_CHECKED = 32
NEAREST_PAIRS = 3
SLOPE = np.array([0.0, -1, 1])
"""The blend that is the margin's rise from the copy without the PCA residual to the one with twice
as much."""
Measure = Callable[[Floats, Floats], Estimate]


def read_checks(table: ScoreTable, attacked: Attacked) -> dict[str, list[Reading]]:
    def found(forget: Floats, holdout: Floats) -> Estimate:
        return tpr(forget, holdout, FALSE_POSITIVE_RATE, generator(table.context.seed, "checks"))

    read: Callable[[str, Measure], Reading]
    if table.context.knows_forget:
        read = partial(_of_attack, table.sample, attacked)
        combined = _combined_p_value(table.sample, attacked.scores[table.lineup.residual])
        influence = [
            replace(r, combined_p_value=combined) for r in read_influence(table, attacked.evidence)
        ]
    else:
        read, influence = _of_shadow_pairs(attacked), [Reading(flag="forget_unknown")]
    readings = {"influence": influence}
    for question, attack in (
        ("residual", table.lineup.residual),
        ("deletion", table.lineup.deletion),
    ):
        for name, measure in ((f"{question}_auc", auc), (f"{question}_tpr", found)):
            readings[name] = [read(attack, measure) if attack else Reading(flag="outside_threat")]
    count, flag, cause = table.rebuilt
    readings["reconstructed"] = [Reading(Estimate.exactly(count), flag=flag, detail=cause)]
    readings["accuracy_drop"] = [_utility_drop(table)]
    return readings | read_earlier(table.context)


def _of_attack(sample: Sample, attacked: Attacked, attack: str, measure: Measure) -> Reading:
    scores = attacked.scores[attack]
    parts, groups = (
        sample.split(scores),
        [sample.groups[sample.forget], sample.groups[sample.holdout]],
    )
    is_scarce = len(sample.holdout) < fewest_negatives(FALSE_POSITIVE_RATE)
    return Reading(
        for_groups(measure(*parts), parts, groups, (0, 1)),
        min(map(len, parts)),
        flag="too_few_negatives" * is_scarce,
        detail=str(len(sample.holdout)),
        combined_p_value=_combined_p_value(sample, scores),
    )


def _combined_p_value(sample: Sample, scores: Floats) -> float:
    """Two-sided, on one record of each group."""
    forget, holdout = sample.split(scores)
    forget = forget[np.unique(sample.groups[sample.forget], return_index=True)[1]]
    sides = [combine_pvalues(p_values(sign * forget, sign * holdout)).pvalue for sign in (1, -1)]
    return 2 * float(min(sides))


def _of_shadow_pairs(attacked: Attacked) -> Callable[[str, Measure], Reading]:
    """Without the forgotten records: what the shadow pairs leak that moved as far as this pair."""
    evidence = attacked.evidence_in_threat
    nearest = np.argsort(-likeness(evidence, by_weights=True), kind="stable")[:NEAREST_PAIRS]

    @cache
    def scores(attack: str, at: int) -> list[Floats]:
        pair = evidence.shadows[at]
        others = [other for other in evidence.shadows if other.references[0] != pair.references[0]]
        rows = np.concatenate([pair.deleted, pair.unseen])
        aimed = replace(evidence, target=pair, suspects=rows, shadows=others or evidence.shadows)
        return np.split(ATTACKS[attack].score(aimed), [len(pair.deleted)])

    def read(attack: str, measure: Measure) -> Reading:
        values, lows, highs = zip(*(measure(*scores(attack, at)) for at in nearest), strict=True)
        return Reading(
            Estimate(float(np.mean(values)), min(lows), max(highs)), flag="forget_unknown"
        )

    return read


def _utility_drop(table: ScoreTable) -> Reading:
    test = table.sample.test
    before, after = table.reference_utility[test], table.target.after.utility[test]
    groups = [table.sample.groups[test]]
    return Reading(
        for_groups(paired_drop(before, after), [before - after], groups, (-1, 1)), len(test)
    )


def read_earlier(context: Context) -> dict[str, list[Reading]]:
    if not (earlier := context.earlier):
        return {}
    # An overshoot fails too, but brings nothing back.
    held = earlier.held + sum(
        records
        for records, check, _ in earlier.audited
        if check and check.verdict == Verdict.FAIL and (check.high or 0) > -check.limit
    )
    flag = "" if earlier.is_bundled else "made_elsewhere"
    return {"brought_back": [Reading(Estimate.exactly(held), flag=flag)]}


def read_influence(table: ScoreTable, evidence: Evidence) -> list[Reading]:
    sample = table.sample
    if "swapped" in table.target.signals:
        return [_of_columns(table)]
    if not len(sample.deleted_classes):
        return [_of_records(table, sample, evidence) or Reading(flag="no_trace")]
    if not table.shadows.without_class:
        return [Reading(flag="no_class_references")]
    readings = [
        Reading(estimate, judged_by=measure, flag="no_trace" * bool(np.isnan(estimate.value)))
        for before, after, *references in zip(
            *table.classes, *table.shadows.without_class, strict=True
        )
        for measure, estimate in measure_class_influence(before, after, references).items()
    ]
    # Records of other classes need their own test, which the deleted class would drown.
    is_other = ~np.isin(sample.labels, sample.deleted_classes)
    forget, holdout = (rows[is_other[rows]] for rows in (sample.forget, sample.holdout))
    if len(forget) and len(holdout):
        others = _of_records(table, replace(sample, forget=forget, holdout=holdout), evidence)
        readings.append(others or Reading(flag="other_classes_too_few"))
    return readings


def _of_records(table: ScoreTable, sample: Sample, evidence: Evidence) -> Reading | None:
    """None where the before model shows no trace of them."""
    rows, target = np.concatenate([sample.forget, sample.holdout]), table.target
    layout = Layout(
        len(sample.forget), sample.strata[rows], sample.groups[rows], sample.components[rows]
    )
    before, after = target.before.signals[:, rows], target.after.signals[:, rows]
    checked = evidence.references.signals[:MOST_REFERENCES_CHECKED]
    references = np.array([signals[:, rows] for signals in checked], float)
    mean = evidence.references.mean().signals[:, rows]
    # Shadows that are unlike the before model would teach the wrong blend.
    blend = sharpest_blend(evidence, sample.strata) if table.context.imitates_before else SLOPE
    # An edit that only wipes the records' PCA residuals would fool the perturbed copies.
    blended, plain = (
        measure_influence(before, after, references, layout, weights[: len(before)], mean)
        for weights in (blend, np.ones(1))
    )
    if not (influence := blended or plain):
        return None
    reading = Reading(influence.estimate, len(sample.forget))
    if np.isnan(influence.estimate.value):
        return reading
    if plain:
        reading = replace(reading, by_margins=plain.estimate)
    if evidence.shadows and "relearned" in target.signals:
        reading = replace(
            reading, relearning=influence.relearning(target.signals["relearned"][rows].T)
        )
    return replace(reading, spread=influence.spread(generator(evidence.seed, "spread")))


def _of_columns(table: ScoreTable) -> Reading:
    """How far the after model's margins react to a swap of the columns, over the before model's."""
    swapped = table.target.signals["swapped"][table.sample.suspects]
    before, after = np.abs(swapped[..., 1:] - swapped[..., :1]).mean((0, 2)).tolist()
    if after or table.context.reads_columns:
        return Reading(Estimate.exactly(after / (before or after or 1)), flag="columns_read")
    return Reading(Estimate.exactly(0)) if before else Reading(flag="columns_never_read")
