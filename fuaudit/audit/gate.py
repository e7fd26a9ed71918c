"""From scores to checks, under the audit's controls."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.checks import CHECKS, judge, overruled, skipped
from fuaudit.audit.intervals import Estimate, auc, fewest_negatives, for_groups, paired_drop, tpr
from fuaudit.audit.result import AttackResult, Check, Control, Verdict
from fuaudit.audit.sample import Sample
from fuaudit.seeds import generator
from fuaudit.settings import Limits

FALSE_POSITIVE_RATE = 0.01
NO_SCORES = "The attack gave no usable scores. Check the two checkpoints and the data."
# Where these do not hold, the two sets differ anyway, so a high score is no leak either.
CONFOUNDING = ("holdout_matches", "sets_look_alike")


def score_checks(
    sample: Sample, residual: Floats, deletion: Floats | None, limits: Limits, seed: int
) -> dict[str, Check]:
    """Scores are by position in the sample. `deletion` is None where the threat rules it out."""
    records = min(len(sample.forget), len(sample.holdout))

    def check(name: str, scores: Floats | None, measure: Callable[..., Estimate]) -> Check:
        limit = getattr(limits, name)
        if scores is None:
            return skipped(limit, "The attacker holds only the after model.")
        parts = sample.split(scores)
        estimate = for_groups(measure(*parts), parts, sample.split(sample.groups), (0, 1))
        judged = judge(name, estimate, limit, records, NO_SCORES)
        fewest = fewest_negatives(FALSE_POSITIVE_RATE)
        if measure is found and judged.verdict == Verdict.INCONCLUSIVE and len(parts[1]) < fewest:
            reason = (
                f"A rate at 1% false alarms needs {fewest} holdout records, not {len(parts[1])}."
            )
            return overruled(judged, f"{reason} Give more unseen records.", Verdict.INCONCLUSIVE)
        return judged

    def found(forget: Floats, holdout: Floats) -> Estimate:
        return tpr(forget, holdout, FALSE_POSITIVE_RATE, generator(seed, "checks"))

    return {
        "residual_auc": check("residual_auc", residual, auc),
        **(
            {}
            if limits.residual_tpr is None
            else {"residual_tpr": check("residual_tpr", residual, found)}
        ),
        "deletion_auc": check("deletion_auc", deletion, auc),
        "deletion_tpr": check("deletion_tpr", deletion, found),
    }


def accuracy_check(before: Floats, after: Floats, groups: Rows, limit: float) -> Check:
    """From each model's utility on the same unseen records."""
    drop = for_groups(paired_drop(before, after), [before - after], [groups], (-1, 1))
    undefined = "There are no unseen records of the classes that the model keeps. Give some."
    return judge("accuracy_drop", drop, limit, len(groups), undefined)


def controlled(
    name: str,
    check: Check,
    controls: Mapping[str, Control],
    attacks: Sequence[AttackResult],
    is_decisive: bool,
) -> Check:
    """A leak that a handicapped attack finds is real, so most controls only withhold a pass.

    `is_decisive` says whether the records' own p-values, which hold for any number, show a leak.
    """
    failing = [kind for kind, control in controls.items() if not control.holds]
    for kind in failing:
        confounded = kind in CONFOUNDING and name != "influence"
        if confounded or (kind == "enough_records" and not is_decisive):
            return overruled(check, controls[kind].detail, Verdict.INCONCLUSIVE, Verdict.FAIL)
    floor, ceiling = CHECKS[name].allowed(check.limit)
    if failing:
        # A fail that rests on a side test, and not on the interval, needs sound references.
        is_beyond = (check.low or 0) > ceiling or (check.high or 0) < floor
        doubted = [Verdict.INCONCLUSIVE] + [Verdict.FAIL] * (not is_beyond)
        return overruled(check, controls[failing[0]].detail, *doubted)
    for attack in attacks:
        if not name.startswith(attack.question.replace("baseline", "deletion")):
            continue
        value = attack.tpr_at_1pct_fpr if name.endswith("tpr") else attack.auc
        if attack.auc is None:
            check = overruled(check, f"The attack {attack.name} gave no usable scores.")
        elif value is not None and not floor <= value <= ceiling:
            reason = f"The attack {attack.name} reached {value:.2f}, past the limit."
            check = overruled(check, f"{reason} More shadows would settle it.")
    return check


def p_values(forget: Floats, holdout: Floats) -> Floats:
    """The chance that an unseen record scores as high as each forgotten one."""
    higher = len(holdout) - np.searchsorted(np.sort(holdout), forget)
    return np.asarray((1 + higher) / (1 + len(holdout)))
