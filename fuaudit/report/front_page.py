"""An audit's first page, for a reader who is no specialist."""

import re
from collections.abc import Iterator
from math import inf

from fuaudit.audit.checks import CHECKS, HELD, PAIR, worst
from fuaudit.audit.result import AuditResult, Verdict
from fuaudit.errors import some
from fuaudit.report.blocks import Block, Bullets, Finding, Heading, Table, Words
from fuaudit.settings import Limits

HEADLINES = {
    Verdict.PASS: "PASS: every test that was run was within its limit",
    Verdict.FAIL: "FAIL: at least one test was beyond its limit",
    Verdict.INCONCLUSIVE: "INCONCLUSIVE: the tests do not settle it, which is not a pass",
}
STILL_HELD = {
    Verdict.PASS: (
        "Not beyond the limits. The new model treats the deleted records much as it treats "
        "records that it never saw."
    ),
    Verdict.FAIL: (
        "Yes. The new model treats the deleted records differently from records that it never saw."
    ),
    Verdict.INCONCLUSIVE: "This audit cannot tell. Until one can, assume that it may.",
}
REVEALED = {
    Verdict.PASS: "No more than the limits allow, which is not nothing.",
    Verdict.FAIL: (
        "Too much. Comparing the two models points to the records that were deleted. Even perfect "
        "unlearning can do that."
    ),
    Verdict.INCONCLUSIVE: "This audit cannot tell whether that is within the limits.",
    Verdict.SKIPPED: "This was not tested: the audit assumed that nobody has the old model.",
}
OLD_REVEALS = "Too much. The old model alone points to the records that were deleted."
COLUMNS_REVEALED = "Too much. They tell a person's true values in those columns from false ones."
STILL_USED = STILL_HELD | {
    Verdict.PASS: "No. Changing those columns changes none of its predictions.",
    Verdict.FAIL: "Yes. It still reads them.",
}
STILL_DELETED = {
    Verdict.PASS: "Nothing shows that the new model holds records that other requests removed.",
    Verdict.FAIL: "No. The new model holds records that an earlier request removed.",
    Verdict.INCONCLUSIVE: "This audit cannot tell.",
    Verdict.SKIPPED: "This was not tested, since their records or the first model are gone.",
}
UTILITY = {
    Verdict.PASS: "Yes.",
    Verdict.FAIL: "No, it lost too much.",
    Verdict.INCONCLUSIVE: "This audit cannot tell.",
}
THREATS = {
    "white-box": "holds both models in full, as the server of a federation does",
    "black-box": "can query both models, but holds neither",
    "after-only": "has only the new model",
}
WORDS = {
    "after model": "new model",
    "before model": "old model",
    "forgotten": "deleted",
    "Forgotten": "Deleted",
}
NOT_A = (
    "It is evidence about named tests on two named files. It is not a legal certification, a proof "
    "of erasure or a finding that the model is anonymous. A stronger attack, or a copy of the data "
    "or of the old model kept elsewhere, is outside it."
)


def front_page(result: AuditResult) -> list[Block]:
    record, checks, count = result.record, result.checks, result.records["forget"]
    deleted = f"{count:,}" if count else "not known to the audit"
    skipped = (name for name, check in checks.items() if check.verdict == Verdict.SKIPPED)
    facts = {
        "Request": record and record.reference,
        "Date of audit": record and record.date,
        "Columns deleted": some(result.columns, 40) if result.columns else None,
        "Records deleted": None if result.columns else deleted,
        "The model is exposed": record and record.deployment,
        "Attacker assumed": f"Someone who {THREATS.get(result.threat, result.threat)}",
        "Limits": _loosened(result),
        "Tests not run": "; ".join(CHECKS[name].title for name in skipped),
        "Defense assumed": ", ".join(result.defenses),
    }
    return [
        Heading("Audit of a deletion from a machine-learning model", 1),
        Table([], [[name, value] for name, value in facts.items() if value]),
        Finding(result.verdict, HEADLINES[result.verdict], plainly(result.summary), is_main=True),
        *_findings(result),
        Heading("What to do next", 3),
        Bullets([_in_titles(plainly(step)) for step in result.next_steps]),
        Heading("What this report is not", 3),
        Words(NOT_A),
    ]


def _findings(result: AuditResult) -> Iterator[Finding]:
    """The questions that a reader asks, each with its verdict and its answer."""
    checks = result.checks
    held, pair = worst(checks, *HELD), worst(checks, *PAIR)
    if result.columns:
        yield Finding(held, "Does the new model still use the deleted columns?", STILL_USED[held])
    else:
        answer = STILL_HELD[held] + _influence_left(result)
        yield Finding(held, "Does the new model still hold the deleted records?", answer)
    if earlier := checks.get("brought_back"):
        answer = STILL_DELETED[earlier.verdict]
        yield Finding(earlier.verdict, "Do the other deletions still hold?", answer)
    answer = _revealed(result, pair)
    yield Finding(pair, "What does holding both the old and the new model reveal?", answer)
    utility = checks["accuracy_drop"].verdict
    answer = UTILITY[utility]
    old, new = result.accuracy["before"].test, result.accuracy["after"].test
    if old is not None and new is not None:
        answer += f" Its {result.measure} went from {old:.1%} to {new:.1%}."
    yield Finding(utility, "Is the new model still useful?", answer)


def _revealed(result: AuditResult, pair: Verdict) -> str:
    if result.columns:
        return COLUMNS_REVEALED if pair == Verdict.FAIL else REVEALED[pair]
    gain = result.pair_gain
    is_old_alone = gain and gain.low is not None and gain.low <= 0
    has_rebuilt = result.checks["reconstructed"].value
    by_old = pair == Verdict.FAIL and is_old_alone and not has_rebuilt
    return (OLD_REVEALS if by_old else REVEALED[pair]) + _found(result)


def _influence_left(result: AuditResult) -> str:
    check = result.checks["influence"]
    if check.low is None or check.high is None or check.low < -check.limit:
        return ""
    if check.verdict == Verdict.INCONCLUSIVE and check.high <= check.limit:
        return ""
    low, high = f"{max(check.low, 0):.0%}", f"{max(check.high, 0):.0%}"
    if check.high <= 0:
        share = "nothing"
    elif low == high:
        share = high
    else:
        share = f"between {low} and {high}" if check.low > 0 else f"at most {high}"
    is_only_average = check.verdict != Verdict.PASS and check.high <= check.limit
    opening = "On average" if is_only_average else "By this measure"
    return f" {opening}, {share} of their effect is left, against a limit of {check.limit:.0%}."


def _loosened(result: AuditResult) -> str:
    defaults = {name: limit for name, limit in Limits() if limit is not None}
    looser = (n for n, check in result.checks.items() if check.limit > defaults.get(n, inf))
    names = " and ".join(f"“{CHECKS[name].title}”" for name in looser)
    return names and f"Looser than usual for {names}"


def plainly(text: str) -> str:
    """Replace the command line's terms with the report's, such as "new model"."""
    for ours, theirs in WORDS.items():
        text = text.replace(ours, theirs)
    return text


def _found(result: AuditResult) -> str:
    check, rebuilt = result.checks["deletion_tpr"], result.checks["reconstructed"].value
    words = f" Deleted records that were rebuilt: {rebuilt or 0:g}." * bool(rebuilt)
    if check.value is None or check.verdict == Verdict.INCONCLUSIVE:
        return words
    return (
        f" An attacker who wrongly picks 1 in 100 other records finds {100 * check.value:.0f} in "
        f"100 of the deleted ones, against a limit of {100 * check.limit:g}."
    ) + words


def _in_titles(step: str) -> str:
    """Replace the check names that a next step starts with by the checks' titles."""
    names, colon, rest = step.partition(": ")
    if colon and set(names.split(", ")) <= CHECKS.keys():
        return re.sub(r"\w+", lambda name: f"“{CHECKS[name[0]].title}”", names) + f": {rest}"
    return step
