"""The `brought_back` check: whether the after model holds what other requests removed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuaudit import progress
from fuaudit.api.pairs import ReadPair
from fuaudit.api.run_pair import case_in
from fuaudit.arrays import Rows
from fuaudit.audit.audit import audit
from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import Check, Verdict
from fuaudit.data.requests import Request
from fuaudit.errors import InputError
from fuaudit.federated.folder import BEFORE, holds_recording
from fuaudit.federated.ledger import Entry, joined
from fuaudit.federated.recording import Recording
from fuaudit.federated.run import Run
from fuaudit.unlearners import UNLEARNERS
from fuaudit.unlearners.deletion import Need

UNKNOWN = (
    "The run did not make the after model, and the audit cannot tell whether it holds what other "
    "requests removed. {} Or make the model with `fuaudit unlearn --continue`."
)


def check_brought_back(pair: ReadPair) -> Check | None:
    """None where the folder has no other request.

    For a model that a bundled method made, the ledger says which requests it keeps. If it edited
    an earlier after model, their records are audited too, since more training can uncover them.
    For any other model, each request must pass by itself, since an average hides a small one.
    """
    entry = pair.entry
    earlier = [e for e in pair.ledger.served if not entry or e.number < entry.number]
    if not (deleted := joined(earlier)):
        return None
    if entry and len(held := np.setdiff1d(deleted.rows, entry.rows)):
        return _check(Verdict.FAIL, _records(pair, held))
    if not pair.run:
        return None
    is_vouched = bool(entry and entry.method in UNLEARNERS)
    parts = [*_apart([*earlier, entry] if entry else earlier)]
    if entry and is_vouched and len(parts) > 1:
        is_edit = Need.BEFORE in UNLEARNERS[entry.method].needs
        outside = np.setdiff1d(entry.rows, np.union1d(pair.case.forget, pair.run.erased))
        parts = [replace(deleted, rows=outside)] if is_edit and len(outside) else []
    elif len(parts) == 1 and (is_vouched or np.array_equal(parts[0].rows, pair.case.forget)):
        return None
    found = [(part, _influence(pair, pair.run, part)) for part in parts]
    if held_parts := [part.rows for part, check in found if _is_held(check)]:
        return _check(Verdict.FAIL, sum(map(len, held_parts)))
    doubts = [check.reason for _, check in found if check.verdict != Verdict.PASS]
    if doubts and not is_vouched:
        return Check(limit=0, verdict=Verdict.INCONCLUSIVE, reason=UNKNOWN.format(doubts[0]))
    return _check(Verdict.PASS, 0)


def later_requests(pair: ReadPair) -> list[str]:
    """A note, if the after model is older than some."""
    if pair.entry and len(pair.ledger.returning(pair.entry.request.rows)):
        return ["The after model does not keep all of this folder's requests: do not release it."]
    return []


def _records(pair: ReadPair, rows: Rows) -> int:
    """In a recording, a row stands for a client."""
    if not holds_recording(pair.folder):
        return len(rows)
    return round(float(np.array([*Recording.read(pair.folder).sizes.values()])[rows].sum()))


def _check(verdict: Verdict, count: int) -> Check:
    words = CHECKS["brought_back"]
    reason = words.passed if verdict == Verdict.PASS else words.failed
    return Check(value=count, limit=0, verdict=verdict, reason=reason)


def _is_held(influence: Check) -> bool:
    """An overshoot fails too, but brings nothing back."""
    return influence.verdict == Verdict.FAIL and (influence.high or 0) > -influence.limit


def _apart(entries: list[Entry]) -> Iterator[Request]:
    """What each added to those before it."""
    gone: Rows = np.arange(0)
    for entry in entries:
        if len(rows := np.setdiff1d(entry.rows, gone)):
            yield replace(entry.request, rows=rows)
        gone = np.union1d(gone, rows)


def _influence(pair: ReadPair, run: Run, part: Request) -> Check:
    """From the run's before model, which holds every request's records."""
    unknown = Check(limit=0, verdict=Verdict.INCONCLUSIVE, reason="")
    if np.isin(part.rows, run.erased).any() or not (run.folder / BEFORE).exists():
        reason = f"That needs their records and {BEFORE}, and one of them is gone."
        return unknown.model_copy(update={"reason": reason})
    # References have none of the records that the after model should be without.
    without = pair.entry.rows if pair.entry else run.ledger.returning(part.rows)
    others = np.setdiff1d(np.union1d(without, pair.case.forget), part.rows)
    case = case_in(run, part, run.before(), pair.case.after, pair.case.unlearners)
    case = replace(
        case,
        federation=case.federation.without(others),
        exact_references=False,
        people=pair.case.people,
        history=None,
    )
    options = pair.options.under({"threat": "after-only", "attacks": []})
    progress.note(f"Auditing {len(part.rows):,} records of one request by themselves.")
    try:
        return audit(case, options, pair.limits, {}).checks["influence"]
    except InputError as error:
        return unknown.model_copy(update={"reason": str(error)})
