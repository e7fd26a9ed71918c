"""The verdict in plain words, and what to do next."""

from collections.abc import Mapping

from fuaudit.audit.result import Check, Verdict

HELD = ("influence", "residual_auc", "residual_tpr")
PAIR = ("deletion_auc", "deletion_tpr", "reconstructed")


def worst(checks: Mapping[str, Check], *names: str) -> Verdict:
    return max(
        (checks[name].verdict for name in names if name in checks), key=lambda own: own.severity
    )


def conclude(checks: Mapping[str, Check], copies_retained: int) -> tuple[Verdict, str, list[str]]:
    """The worst verdict, a summary, and the next steps."""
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
        findings.append("The audit cannot tell whether the after model still holds the records.")
    else:
        findings.append(
            "The audit found no trace of the records in the after model beyond the limits."
        )

    if pair == Verdict.FAIL:
        can = (
            "rebuild deleted records"
            if worst(checks, "reconstructed") == Verdict.FAIL
            else "tell which records were deleted"
        )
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
    verdict = worst(checks, *checks)
    if verdict == Verdict.PASS:
        findings.append("A pass means that these attacks failed: it is evidence, not proof.")
        steps.append("Keep this result, and delete the old checkpoint and any training history.")
    if copies_retained:
        steps.append(
            f"{copies_retained:,} forgotten records have exact copies among the retained ones, "
            "which no unlearning removes. If they are the same people's, delete them too."
        )
    return verdict, " ".join(findings), steps
