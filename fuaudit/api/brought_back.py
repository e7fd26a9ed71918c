"""The `brought_back` check: whether the after model holds what other requests removed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuaudit import progress
from fuaudit.api.pairs import ReadPair
from fuaudit.api.run_pair import case_in
from fuaudit.arrays import Rows
from fuaudit.audit.audit import audit
from fuaudit.audit.checks import CHECKS, skipped
from fuaudit.audit.result import Check, Verdict
from fuaudit.data.requests import Request
from fuaudit.errors import InputError
from fuaudit.runs.folder import BEFORE, holds_recording
from fuaudit.runs.ledger import Entry, Ledger, joined
from fuaudit.runs.recording import Recording
from fuaudit.runs.run import Run
from fuaudit.simulation.unlearners import UNLEARNERS
from fuaudit.simulation.unlearners.deletion import Need

UNKNOWN = (
    "The run did not make the after model, and the audit cannot tell whether it holds what other "
    "requests removed. {} Or make the model with `fuaudit unlearn --continue`."
)
GONE = f"That needs their records and {BEFORE}, and one of them is gone."


def check_brought_back(pair: ReadPair) -> Check | None:
    """None where the folder has no other request.

    The ledger says which requests a model of the run keeps, and which of them an exact method
    removed. Every other request is audited by itself, since an average hides a small one.
    """
    entry, ledger = pair.entry, pair.ledger
    earlier = [own for own in ledger.served if not entry or own.number < entry.number]
    if not (deleted := joined(earlier)):
        return None
    if entry and len(held := np.setdiff1d(deleted.rows, entry.rows)):
        return _check(Verdict.FAIL, _records(pair, held))
    if not pair.run:
        if entry or _records(pair, deleted.rows) == len(pair.case.forget):
            return None
        remedy = "Give all their records as --forget, or audit it in the run, without --shadow."
        return _inconclusive(UNKNOWN.format(remedy))
    parts = [*_apart([*earlier, entry] if entry else earlier)]
    parts = [part for part in parts if not np.array_equal(part.rows, pair.case.forget)]
    if not parts:
        return None
    exact = _removed_exactly(ledger, entry)
    found = [
        (p.rows, _influence(pair, pair.run, p)) for p in parts if not np.isin(p.rows, exact).all()
    ]
    if count := sum(len(rows) for rows, check in found if _is_held(check)):
        return _check(Verdict.FAIL, count)
    doubts = [check for _, check in found if check.verdict != Verdict.PASS]
    if doubts and not (entry and entry.method in UNLEARNERS):
        return _inconclusive(UNKNOWN.format(doubts[0].reason))
    # A bundled method never trains on them again, so here only a sign of them withholds a pass.
    if signs := [own for own in doubts if (own.low or 0) > 0 and (own.value or 0) > own.limit]:
        reason = f"One request's records have an influence of {signs[0].value:.2f} by themselves."
        return _inconclusive(f"{reason} Retraining would settle it.")
    if any(check.reason == GONE for check in doubts):
        return skipped(0, f"Earlier requests could not be audited again. {GONE}")
    return _check(Verdict.PASS, 0)


def _removed_exactly(ledger: Ledger, entry: Entry | None) -> list[int]:
    """By the last exact method behind the model, if only bundled edits have followed it."""
    while entry and (method := UNLEARNERS.get(entry.method)):
        if method.is_exact:
            return entry.rows
        entry = ledger.start_of(entry) if Need.BEFORE in method.needs else None
    return []


def _inconclusive(reason: str) -> Check:
    return Check(limit=0, verdict=Verdict.INCONCLUSIVE, reason=reason)


def later_requests(pair: ReadPair) -> list[str]:
    """A note, if the after model is older than some."""
    if pair.entry and not pair.ledger.is_kept_by(pair.entry.request):
        return ["The after model does not keep all of this folder's requests: do not release it."]
    return []


def _records(pair: ReadPair, rows: Rows) -> int:
    """In a recording, a row stands for a client."""
    if not holds_recording(pair.folder):
        return len(rows)
    return Recording.read(pair.folder).record_count(rows)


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
    if np.isin(part.rows, run.erased).any() or not (run.folder / BEFORE).exists():
        return _inconclusive(GONE)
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
        return _inconclusive(str(error))
