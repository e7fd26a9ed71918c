"""The verdict in plain words, and what to do next."""

from collections.abc import Mapping

from fuaudit.audit.checks import HELD, PAIR, worst
from fuaudit.audit.context import Context
from fuaudit.audit.result import Check, Verdict
from fuaudit.audit.wording import vocabulary


def advise(checks: Mapping[str, Check], context: Context) -> tuple[str, list[str]]:
    """A summary, and the next steps."""
    words = vocabulary(context)
    held, pair = worst(checks, *HELD, "brought_back"), worst(checks, *PAIR)
    findings, steps = [], []
    if held == Verdict.FAIL:
        failed = next(
            name
            for name in (*HELD, "brought_back")
            if name in checks and checks[name].verdict == held
        )
        findings.append(checks[failed].reason)
        remedy = "with a stronger method, such as retrain"
        if failed == "brought_back":
            remedy = "for all the requests: `fuaudit unlearn --method retrain --force`"
        steps.append(f"Do not release it. Unlearn again {remedy}.")
    elif held == Verdict.INCONCLUSIVE:
        findings.append(
            "The audit cannot tell whether the after model still {holds} the {subject}.".format(
                **words
            )
        )
    else:
        findings.append(
            f"The audit found no trace of the {words['subject']} in the after model beyond the "
            "limits."
        )

    if pair == Verdict.FAIL:
        is_rebuilt = checks["reconstructed"].verdict == Verdict.FAIL
        can = "rebuild deleted records" if is_rebuilt else f"tell {words['which']}"
        findings.append(f"Anyone who holds both models can {can}.")
        steps.append(
            "Withhold or destroy the old checkpoint. Where nobody else has it, audit with "
            "--threat after-only. If it must stay out, try fuaudit defend."
        )
    elif pair == Verdict.INCONCLUSIVE:
        findings.append("It is not settled what holding both models reveals.")
        steps.append("Until that is settled, keep the old checkpoint from anyone who gets the new.")
    if checks["accuracy_drop"].verdict == Verdict.FAIL:
        findings.append(checks["accuracy_drop"].reason)
        steps.append("Restore the accuracy with more training on the retained data, or retrain.")
    elif checks["accuracy_drop"].verdict == Verdict.INCONCLUSIVE:
        findings.append("It is not settled whether the model kept enough accuracy.")

    if "regression" in checks and checks["regression"].verdict == Verdict.FAIL:
        findings.append(checks["regression"].reason)
        steps.append("Find what changed since the baseline, or accept this result as the new one.")

    unsettled: dict[str, list[str]] = {}
    for name, check in checks.items():
        if check.verdict == Verdict.INCONCLUSIVE:
            unsettled.setdefault(check.reason, []).append(name)
    steps += [f"{', '.join(names)}: {reason}" for reason, names in unsettled.items()]
    if worst(checks, *checks) == Verdict.PASS:
        findings.append("A pass means that these attacks failed: it is evidence, not proof.")
        steps.append("Keep this result, and delete the old checkpoint and any training history.")
    if context.retained_copies:
        steps.append(
            f"{context.retained_copies:,} forgotten records have exact copies among the retained "
            "ones, which no unlearning removes. If they are the same people's, delete them too."
        )
    return " ".join(findings), steps


def assumptions_of(context: Context) -> list[str]:
    notes = [f"Accuracy here is the {context.measure}."] * (context.measure != "accuracy")
    if context.output_defense:
        effect = "The attacks know it, and were fitted under it."
        if context.threat != "black-box":
            effect = (
                f"So under the {context.threat} threat it changes no check: "
                "see `attack --threat black-box`."
            )
        notes.append(
            f"The defense {context.output_defense} does nothing against a holder of the weights. "
            f"{effect}"
        )
    return [
        *context.assumptions,
        *notes,
        "The intervals cover the choice of records, not of seeds.",
    ]
