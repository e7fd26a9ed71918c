"""The words for each reason code and each control."""

import math

from fuaudit.audit.checks import FALSE_POSITIVE_RATE
from fuaudit.audit.context import Context
from fuaudit.audit.estimates import Estimates
from fuaudit.audit.intervals import fewest_negatives
from fuaudit.audit.policy import FEWEST_RECORDS, Question, Ruling

OF_RECORDS = {
    "subject": "records",
    "holds": "holds",
    "forgotten": "forgotten records",
    "deleted": "deleted records",
    "apart": "forgotten records from unseen ones",
    "which": "which records were deleted",
    "effect_gone": "What is left of the forgotten records' effect is within the limit.",
    "nothing_to_rebuild": "Rebuilt records cannot be counted without --forget.",
}
OF_COLUMNS = {
    "subject": "columns",
    "holds": "uses",
    "forgotten": "deleted values",
    "deleted": "deleted values",
    "apart": "the deleted columns' true values from false ones",
    "which": "the deleted columns' true values from false ones",
    "effect_gone": "No change to the deleted columns changes the after model's predictions.",
    "nothing_to_rebuild": "No record was deleted.",
}
WITHIN = {
    "influence": "{effect_gone}",
    "residual_auc": "From the after model alone, the attack hardly tells {apart}.",
    "residual_tpr": "The share of {forgotten} that the attack on the after model finds is within "
    "the limit.",
    "deletion_auc": "What the two models together reveal of the {deleted} is within the limit.",
    "deletion_tpr": "The share of {deleted} that the attack on both models finds is within the "
    "limit.",
    "reconstructed": "No more records than the limit were rebuilt from the two checkpoints.",
    "accuracy_drop": "The after model keeps its accuracy on the classes that it should keep.",
    "brought_back": "Nothing shows that the after model holds records that other requests removed.",
    "regression": "No check is significantly worse than in the baseline.",
}
ABOVE = {
    "influence": "The after model still holds the forgotten records.",
    "residual_auc": "From the after model alone, an attacker can tell {apart}.",
    "residual_tpr": "From the after model alone, an attacker picks out many {forgotten}.",
    "deletion_auc": "With both models, an attacker can tell {which}.",
    "deletion_tpr": "With both models, an attacker picks out many {deleted} with few false alarms.",
    "reconstructed": "Forgotten records can be rebuilt from the two checkpoints.",
    "accuracy_drop": "The after model has lost too much accuracy.",
    "brought_back": "The after model holds records that one of the folder's requests removed.",
    "regression": "It is significantly worse than the baseline: {detail}.",
}
BELOW = {
    "influence": "The unlearning overshot: the after model treats the forgotten records as worse "
    "than unseen ones, which marks them out.",
    "residual_auc": "The {forgotten} stand out in the after model by scoring worse than unseen "
    "ones.",
    "deletion_auc": "With both models, an attacker who reverses the scores can tell which were "
    "deleted.",
}
UNDEFINED = {
    "influence": "The after model is too unlike a trained one to compare. Check that file.",
    "accuracy_drop": "There are no unseen records of the classes that the model keeps. Give some.",
    "regression": "No attack has a value in both this audit and the baseline. Give another "
    "baseline.",
}
OBSTACLES = {
    "gone": "That needs their records and before.safetensors, and one of them is gone.",
    "outside_run": "Give all their records as --forget, or audit it in the run, without --shadow.",
}
REASONS = {
    "nothing_to_rebuild": "{nothing_to_rebuild}",
    "no_network": "Reconstruction needs a neural network, which rules out no leak.",
    "probes_inapplicable": "Reconstruction is not applicable, which rules out no leak. {detail}",
    "forget_unknown": "Only estimated, from shadow pairs that moved as far as this one. Give "
    "--forget.",
    "columns_read": "The after model still uses the deleted columns.",
    "columns_never_read": "Even the before model ignores those columns. Check the order of the two "
    "files.",
    "margins_above": ABOVE["influence"],
    "margins_below": BELOW["influence"],
    "margins_doubt": "By their margins alone, the records' influence is {by_margins:.2f}. An audit "
    "of more forgotten records would settle it.",
    "no_class_references": "A deleted class needs references without it: train more shadows.",
    "other_classes_too_few": "The forgotten records of other classes are too few to judge. Audit "
    "them apart.",
    "too_few_negatives": f"A rate at 1% false alarms needs {fewest_negatives(FALSE_POSITIVE_RATE)} "
    "holdout records, not {detail}. Give more unseen records.",
    "relearned": "The forgotten records are only covered up: their effect comes back when the "
    "after model trains on without them.",
    "uneven": "Some forgotten records still stand out from unseen ones, for better or worse, "
    "though the average hides it.",
    "requests_gone": f"Earlier requests could not be audited again. {OBSTACLES['gone']}",
}


def vocabulary(context: Context) -> dict[str, str]:
    return OF_COLUMNS if context.columns else OF_RECORDS


def failure_of(check: str) -> str:
    """What it means in general that a check fails."""
    return ABOVE[check].format(**OF_RECORDS, detail="another check went past its noise")


def reason_for(ruling: Ruling) -> str:
    code, question = ruling.rule.code, ruling.question
    reading, estimates = question.reading, question.estimates
    blamed = {
        "too_few_records": ["enough_records"],
        "confounded": question.confounders,
        "control_fails": question.failed_controls,
    }
    if code in blamed:
        return control_detail(blamed[code][0], False, estimates)
    reason = _with_figures(code, question) or _template(code, question).format(
        **vocabulary(estimates.context), detail=reading.detail, by_margins=reading.by_margins.value
    )
    return f"{reason} (Judged by {reading.judged_by}.)" if reading.judged_by else reason


def _template(code: str, question: Question) -> str:
    check = question.check
    if code == "outside_threat" and check == "reconstructed":
        return "Rebuilding records needs both models' weights."
    if code == "outside_threat":
        return "The attacker holds only the after model."
    if code == "undefined" and question.reading.judged_by:
        return "The before model does not stand apart from references without the class."
    if code == "undefined":
        no_scores = "The attack gave no usable scores. Check the two checkpoints and the data."
        return UNDEFINED.get(check, no_scores)
    by_check = {"within_limit": WITHIN, "above_limit": ABOVE, "below_limit": BELOW}
    return by_check[code][check] if code in by_check else REASONS[code]


def _with_figures(code: str, question: Question) -> str | None:
    match code:
        case "crosses_limit":
            return f"The interval crosses the limit. {_to_settle(question)}"
        case "side_test_doubt":
            sign = REASONS["relearned" if question.relearning_p < question.spread_p else "uneven"]
            can_give = question.is_wary and _lacks_retained(question.estimates.context)
            remedy = "`attack --retain`" if can_give else "An audit of more forgotten records"
            return f"There is a sign that {sign[0].lower()}{sign[1:]} {remedy} would settle it."
        case "attack_dissents":
            if (attack := question.dissenting[0]).auc is None:
                return f"The attack {attack.name} gave no usable scores."
            return (
                f"The attack {attack.name} reached {question.value_of(attack):.2f}, past the "
                "limit. More shadows would settle it."
            )
        case "requests_unsettled":
            _, influence, obstacle = question.unsettled_requests[0]
            return (
                "The run did not make the after model, and the audit cannot tell whether it holds "
                "what other requests removed. "
                f"{influence.reason if influence else OBSTACLES.get(obstacle, obstacle)} "
                "Or make the model with `fuaudit unlearn --continue`."
            )
        case "request_shows":
            return (
                f"One request's records have an influence of "
                f"{question.signs_of_requests[0].value:.2f} by themselves. Retraining would "
                "settle it."
            )
    return None


def _to_settle(question: Question) -> str:
    if question.reading.judged_by:
        return "More shadows would settle it."
    (value, low, high), records = question.reading.estimate, question.reading.records
    floor, ceiling = question.allowed
    room, reach = min(abs(value - floor), abs(value - ceiling)), max(high - value, value - low)
    if high - low > 2 * (ceiling - floor):
        return "It is wide, because these records leave little trace. Audit a much larger deletion."
    if reach > 5 * room:
        return "The value is so near it that only a clearly better model would settle this."
    needed = float(f"{1.2 * records * (reach / room) ** 2:.2g}")
    return f"About {needed:,.0f} records in place of {records:,} would settle it."


def _lacks_retained(context: Context) -> bool:
    """Whether the user could still give the retained records. A client cannot."""
    return context.uses_proxy and context.source != "client"


def control_detail(name: str, holds: bool, estimates: Estimates) -> str:
    finding, remedy = _finding_and_remedy(name, holds, estimates)
    return finding if holds else f"{finding} {remedy}"


def _finding_and_remedy(name: str, holds: bool, estimates: Estimates) -> tuple[str, str]:
    found, context = estimates.diagnostics, estimates.context
    retain = " The retained records, as `attack --retain`, would sharpen it." * _lacks_retained(
        context
    )
    holdout = "a run with a lower `train --train-size` has more unseen records like them."
    if context.source == "files":
        holdout = "give unseen records drawn like the forgotten ones, as `attack --holdout`."
    match name:
        case "shadows_finished":
            return (
                "The time budget ran out before the shadows were done.",
                "Give more time, or run it again: those that finished are cached.",
            )
        case "enough_records" if found.independent:
            forgotten, unseen = found.independent
            is_small = forgotten < FEWEST_RECORDS
            return (
                f"The audit has {forgotten:,} forgotten and {unseen:,} holdout records that are "
                "independent.",
                f"A pass needs {FEWEST_RECORDS} of each: "
                + (
                    "audit several deletions together." if is_small else "give more unseen records."
                ),
            )
        case "holdout_matches":
            return (
                "The holdout's mix of classes differs from the forget set's by "
                f"{found.mismatch:.0%}.",
                f"That can fake or hide a leak: {holdout}",
            )
        case "sets_look_alike" if found.null_aucs:
            tests = zip(
                found.null_aucs, ("their inputs alone", "a model that saw neither"), strict=True
            )
            aucs = [
                f"{auc.value:.2f} from {test}" for auc, test in tests if math.isfinite(auc.value)
            ]
            return (
                "The AUC of forgotten against unseen records is "
                f"{' and '.join(aucs) or 'not known'}.",
                f"They differ anyway, which can fake or hide a leak: {holdout}",
            )
        case "holdout_is_unseen" if found.holdout_fit:
            change = -found.holdout_fit.gain / (found.holdout_fit.other_loss + 1e-12)
            return (
                f"On the holdout, the after model's loss is {change:+.0%} from the best other "
                "model's.",
                "It may have trained on those records, which would hide a leak: give records that "
                f"neither model saw.{retain}",
            )
        case "shadows_resemble_before" if found.resemblance:
            seen, other = found.resemblance
            inferred = " The model was inferred, perhaps wrongly: name your class with --model."
            return (
                f"Shadows reach {seen.shadows:.0%} on seen records and {other.shadows:.0%} on "
                f"unseen ones; the before model {seen.before:.0%} and {other.before:.0%}.",
                "They are too unlike it to attack it: give the true training recipe, or more "
                "shadow data (in a run, a lower `train --train-size`)."
                + inferred
                * context.is_inferred,
            )
        case "shadows_resemble_before":
            return (
                "No shadows were trained, and the attacks left are too weak to vouch for a model.",
                "Audit with shadows.",
            )
        case "before_shows_trace" if holds:
            return "The audit finds the forgotten records in the before model.", ""
        case "before_shows_trace":
            return (
                "The audit finds no trace of the forgotten records even in the before model, so it "
                "cannot show that one was removed.",
                f"Check the order of the two files, or audit a larger deletion.{retain}",
            )
        case "nothing_carried_over" if context.masked_weights:
            return (
                f"The after file keeps {context.masked_weights:,} old weights under pruning masks.",
                "Anyone can lift a mask: call torch.nn.utils.prune.remove before saving.",
            )
    return (
        f"{context.copied_trees:,} of the after model's trees are the before model's, unchanged.",
        "The vote hides what they hold, but their nodes do not: grow them again.",
    )
