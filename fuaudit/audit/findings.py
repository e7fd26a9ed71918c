"""What an audit reports besides its checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fuaudit.arrays import Floats, Rows, by_group
from fuaudit.audit.attacks import ATTACKS, Attacked, Scores
from fuaudit.audit.curves import curve_of
from fuaudit.audit.intervals import auc, auc_gain, fewest_negatives, p_values, tpr
from fuaudit.audit.result import (
    Accuracies,
    AttackResult,
    Exposure,
    Figure,
    Inference,
    RecordScores,
    ShadowModels,
)
from fuaudit.audit.table import Sample, ScoreTable
from fuaudit.seeds import generator

FEWEST_PER_CANDIDATE = 5
MOST_LISTED = 30


def findings_of(
    table: ScoreTable, attacked: Attacked, attacks: list[AttackResult]
) -> dict[str, Any]:
    """By their names in the result."""
    sample, target, context = table.sample, table.target, table.context
    is_served = attacked.served is not attacked.scores
    forget = sample.forget if _is_membership(table) else sample.forget[:0]
    models = {"before": target.before, "after": target.after}
    retained = dict(zip(models, table.retained_utility, strict=False))
    return {
        "attacks": rate_attacks(table, attacked.served) if is_served else attacks,
        "attacks_not_run": table.lineup.not_run,
        "attacks_not_asked": table.lineup.not_asked,
        "accuracy": {
            name: Accuracies(
                forget=_mean(model.utility[forget]),
                retain=retained.get(name),
                test=_mean(model.utility[sample.test]),
            )
            for name, model in models.items()
        },
        "records": {
            "forget": len(sample.forget) * context.knows_forget,
            "holdout": len(sample.holdout),
            "test": len(sample.test),
            "copies_retained": context.retained_copies,
        },
        "shadow_models": ShadowModels(trained=table.shadows.trained, cached=table.shadows.cached),
    } | (_of_membership(table, attacked.scores) if _is_membership(table) else {})


def _is_membership(table: ScoreTable) -> bool:
    return table.context.knows_forget and not table.context.columns


def _mean(utility: Floats) -> float | None:
    return float(utility.mean(dtype=float)) if len(utility) else None


def record_scores(table: ScoreTable, scores: Scores) -> dict[str, RecordScores]:
    sample, residual = table.sample, scores[table.lineup.residual]
    deletion = scores.get(table.lineup.deletion or "")
    return {
        name: RecordScores(
            sample.row_in_file[rows], residual[rows], None if deletion is None else deletion[rows]
        )
        for name, rows in {table.context.suspects: sample.forget, "holdout": sample.holdout}.items()
        if name != "placeholder"
    }


def rate_attacks(table: ScoreTable, scores: Scores) -> list[AttackResult]:
    return [_rated(table, name, scores) for name in scores] if _is_membership(table) else []


def _rated(table: ScoreTable, name: str, scores: Scores) -> AttackResult:
    sample, attack = table.sample, ATTACKS[name]
    negatives = sample.retained if attack.question == "retained" else sample.holdout
    if "online" in attack.needs:
        negatives = np.intersect1d(negatives, table.shadows.online[0].rows)
    parts = scores[name][sample.forget], scores[name][negatives]

    def found(fpr: float) -> float | None:
        if len(negatives) < fewest_negatives(fpr):
            return None
        return Figure.of(tpr(*parts, fpr, generator(table.context.seed, "checks"))).value

    area, count, gain = Figure.of(auc(*parts)), None, None
    if attack.baseline:
        count, gain = degradation(*sample.split(scores[name] - scores[attack.baseline.name]))
    return AttackResult(
        name=name,
        question=attack.question,
        access=attack.access,
        auc=area.value,
        auc_low=area.low,
        auc_high=area.high,
        tpr_at_1pct_fpr=found(0.01),
        tpr_at_01pct_fpr=found(0.001),
        deg_count=count,
        deg_rate=gain,
    )


def degradation(forget_gain: Floats, holdout_gain: Floats) -> tuple[float, float]:
    """Chen et al.'s DegCount and DegRate, with the two sets weighing the same.

    A gain is the pair attack's probability of "deleted" minus the baseline's.
    """
    towards_truth = (forget_gain, -holdout_gain)
    count = np.mean([np.mean(gain > 0) for gain in towards_truth])
    return float(count), float(np.mean([gain.mean() for gain in towards_truth]))


def _of_membership(table: ScoreTable, scores: Scores) -> dict[str, Any]:
    sample, before, after = table.sample, table.target.before, table.target.after
    residual, deletion = scores[table.lineup.residual], scores.get(table.lineup.deletion or "")
    curves = {"residual": curve_of(*sample.split(residual))}
    found: dict[str, Any] = {}
    if deletion is not None:
        curves["deletion"] = curve_of(*sample.split(deletion))
        found["deleted_class"] = _deleted_class(table)
        if (alone := scores.get("calibrated-before")) is not None:
            found["pair_gain"] = Figure.of(auc_gain(sample.split(deletion), sample.split(alone)))
    if len(sample.retained) and not len(sample.deleted_classes):
        sides = ((m.margins[sample.retained], m.margins[sample.holdout]) for m in (after, before))
        found["retained_exposure"] = Figure.of(auc_gain(*sides))
    against_retained = [name for name in scores if ATTACKS[name].question == "retained"]
    if against_retained and sample.departed_client is not None:
        members = np.concatenate([sample.forget, sample.retained])
        clients = by_group(members, sample.clients[members])
        found["departed_client"] = _ranked(
            scores[against_retained[0]], clients, sample.departed_client
        )
    if (named := table.context.exposed) or len(sample.forget) <= MOST_LISTED:
        found["exposed"] = _most_exposed(sample, residual, deletion, named)
    return found | {"curves": {name: curve for name, curve in curves.items() if curve}}


def _most_exposed(
    sample: Sample, residual: Floats, deletion: Floats | None, named: int
) -> list[Exposure]:
    """That many with their rows, or else all of them without."""
    forget, holdout = sample.split(residual)
    # Scoring far worse than unseen records marks a record out too.
    alone = np.minimum(1, 2 * np.minimum(p_values(forget, holdout), p_values(-forget, -holdout)))
    both = None if deletion is None else p_values(*sample.split(deletion))
    order = np.lexsort((alone, alone if both is None else np.minimum(alone, both)))
    return [
        Exposure(
            row=sample.row_in_file[sample.forget[at]] if named else None,
            residual_p=alone[at],
            deletion_p=None if both is None else both[at],
        )
        for at in order[: named or None]
    ]


def _deleted_class(table: ScoreTable) -> Inference | None:
    """Where most forgotten records share a class: its rank by the fall in unseen margins."""
    sample, target = table.sample, table.target
    counts = np.bincount(sample.labels[sample.forget])
    if counts.max() < 0.5 * counts.sum() or target.before.logits.shape[1] < 3:
        return None
    unseen = np.union1d(sample.test, sample.attacker_unseen)
    fall = target.before.margins - target.after.margins
    return _ranked(fall, by_group(unseen, sample.labels[unseen]), int(counts.argmax()))


def _ranked(scores: Floats, groups: Mapping[int, Rows], truth: int) -> Inference | None:
    means = {
        k: scores[rows].mean() for k, rows in groups.items() if len(rows) >= FEWEST_PER_CANDIDATE
    }
    if truth not in means or len(means) < 2:
        return None
    rank = sum(mean >= means[truth] for mean in means.values())
    return Inference(rank=rank, candidates=len(means))
