"""What an audit reports besides its checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fuaudit.arrays import Floats, Rows, by_group
from fuaudit.attacks.evidence import Attack, Evidence
from fuaudit.audit.case import Case
from fuaudit.audit.checks import defined
from fuaudit.audit.controls import FEWEST_RECORDS
from fuaudit.audit.gate import p_values
from fuaudit.audit.intervals import Estimate, auc, auc_gain, fewest_negatives, tpr
from fuaudit.audit.observations import Observer
from fuaudit.audit.result import AttackResult, Exposure, Figure, Inference
from fuaudit.audit.sample import Sample
from fuaudit.seeds import generator

DECISIVE = 0.001
FEWEST_PER_CANDIDATE = 5


def figure(estimate: Estimate) -> Figure:
    value, low, high = map(defined, estimate)
    return Figure(value=value, low=low, high=high)


def rate(
    attack: Attack, scores: Mapping[str, Floats], sample: Sample, evidence: Evidence
) -> AttackResult:
    negatives = sample.retained if attack.question == "retained" else sample.holdout
    if "online" in attack.needs and evidence.online:
        negatives = np.intersect1d(negatives, evidence.online.rows)
    own = scores[attack.name][sample.forget], scores[attack.name][negatives]

    def found(fpr: float) -> float | None:
        if len(negatives) < fewest_negatives(fpr):
            return None
        return defined(tpr(*own, fpr, generator(evidence.seed, "checks")).value)

    area, count, gain = auc(*own), None, None
    if attack.baseline:
        count, gain = degradation(*sample.split(scores[attack.name] - scores[attack.baseline.name]))
    return AttackResult(
        name=attack.name,
        question=attack.question,
        access=attack.access,
        auc=defined(area.value),
        auc_low=defined(area.low),
        auc_high=defined(area.high),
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


def gain_in_auc(first: Floats, second: Floats, positives: Rows, negatives: Rows) -> Figure:
    return figure(auc_gain(*((own[positives], own[negatives]) for own in (first, second))))


def exposures(
    rows: Rows, sample: Sample, residual: Floats, deletion: Floats | None
) -> list[Exposure]:
    """Each forgotten record, the most exposed first. `rows` are by position, in the user's file."""
    forget, holdout = sample.split(residual)
    # Scoring far worse than unseen records marks a record out too.
    alone = np.minimum(1, 2 * np.minimum(p_values(forget, holdout), p_values(-forget, -holdout)))
    both = None if deletion is None else p_values(*sample.split(deletion))
    order = np.lexsort((alone, alone if both is None else np.minimum(alone, both)))
    return [
        Exposure(
            row=rows[sample.forget[at]],
            residual_p=alone[at],
            deletion_p=None if both is None else both[at],
        )
        for at in order
    ]


def is_decisive(sample: Sample, scores: Floats | None) -> bool:
    """Fisher's combination of the records' p-values, in either direction, one per group."""
    if scores is None:
        return False
    forget, holdout = sample.split(scores)
    forget = forget[np.unique(sample.groups[sample.forget], return_index=True)[1]]
    sums = [-2 * np.log(p_values(side * forget, side * holdout)).sum() for side in (1, -1)]
    return bool(2 * chdtrc(2 * len(forget), max(sums)) <= DECISIVE)


def deleted_class(case: Case, sample: Sample, evidence: Evidence) -> Inference | None:
    """Where most forgotten records share a class: its rank by the fall in unseen margins."""
    counts = np.bincount(sample.labels[sample.forget])
    if counts.max() < 0.5 * counts.sum() or evidence.target.before.logits.shape[1] < 3:
        return None
    known = np.union1d(sample.test, sample.panel)
    fall = evidence.target.before.margins - evidence.target.after.margins
    return _ranked(fall, by_group(known, sample.labels[known]), int(counts.argmax()))


def departed_client(case: Case, sample: Sample, scores: Floats) -> Inference | None:
    """Where one client left: its rank by its records' mean score against retained records."""
    holders = np.unique(case.holder[case.forget])
    if not case.knows_clients or len(holders) > 1 or holders[0] in case.holder[case.retained]:
        return None
    members = np.concatenate([sample.forget, sample.retained])
    return _ranked(scores, by_group(members, case.holder[sample.rows[members]]), int(holders[0]))


def _ranked(scores: Floats, groups: Mapping[int, Rows], truth: int) -> Inference | None:
    means = {
        k: scores[rows].mean() for k, rows in groups.items() if len(rows) >= FEWEST_PER_CANDIDATE
    }
    if truth not in means or len(means) < 2:
        return None
    rank = sum(mean >= means[truth] for mean in means.values())
    return Inference(rank=rank, candidates=len(means))


def gather(
    observer: Observer, evidence: Evidence, scores: Mapping[str, Floats], exposed: int
) -> dict[str, Any]:
    """By their names in the result. `exposed` is how many records may be named."""
    case, sample, lineup, target = observer.case, observer.sample, observer.lineup, evidence.target
    deletion = scores[lineup.deletion.name] if lineup.deletion else None
    found: dict[str, Any] = {}
    if deletion is not None and "calibrated-before" in scores:
        alone = scores["calibrated-before"]
        found["pair_gain"] = gain_in_auc(deletion, alone, sample.forget, sample.holdout)
    if len(sample.retained) and not len(case.deleted_classes):
        margins = target.after.margins, target.before.margins
        found["retained_exposure"] = gain_in_auc(*margins, sample.retained, sample.holdout)
    if deletion is not None:
        found["deleted_class"] = deleted_class(case, sample, evidence)
    if against_retained := [a.name for a in lineup.attacks if a.question == "retained"]:
        found["departed_client"] = departed_client(case, sample, scores[against_retained[0]])
    if exposed or len(sample.forget) <= FEWEST_RECORDS:
        rows = case.row_in_file[sample.rows]
        every = exposures(rows, sample, scores[lineup.residual.name], deletion)
        unnamed = [own.model_copy(update={"row": None}) for own in every[:FEWEST_RECORDS]]
        found["exposed"] = every[:exposed] if exposed else unnamed
    return found
