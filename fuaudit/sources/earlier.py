"""What is known of a folder's other requests, for the `brought_back` check."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Rows
from fuaudit.audit.context import EarlierRequest, EarlierRequests
from fuaudit.data.requests import Request
from fuaudit.errors import InputError
from fuaudit.runs.folder import BEFORE, holds_recording
from fuaudit.runs.ledger import Entry, Ledger, joined
from fuaudit.runs.recording import Recording
from fuaudit.runs.run import Run
from fuaudit.simulation.unlearners import UNLEARNERS
from fuaudit.simulation.unlearners.deletion import Need
from fuaudit.sources.pair import ReadPair
from fuaudit.sources.run import case_in
from fuaudit.sources.tables import audit_case


def earlier_requests(pair: ReadPair) -> EarlierRequests | None:
    """None where the folder has no other request.

    The ledger says which requests a model of the run keeps, and which of them an exact method
    removed. Every other request is audited by itself, since an average hides a small one.
    """
    entry, ledger, forget = pair.entry, pair.ledger, pair.case.sets.forget
    earlier = [served for served in ledger.served if not entry or served.number < entry.number]
    if not (deleted := joined(earlier)):
        return None
    if entry and len(held := np.setdiff1d(deleted.rows, entry.rows)):
        return EarlierRequests(_record_count(ledger, held))
    if not pair.run:
        if entry or (count := _record_count(ledger, deleted.rows)) == len(forget):
            return None
        return EarlierRequests(audited=[EarlierRequest(count, obstacle="outside_run")])
    requests = _apart([*earlier, entry] if entry else earlier)
    if not (
        others := [request for request in requests if not np.array_equal(request.rows, forget)]
    ):
        return None
    exact = _removed_exactly(ledger, entry)
    audited = [_audited(pair, pair.run, r) for r in others if not np.isin(r.rows, exact).all()]
    return EarlierRequests(0, audited, is_bundled=bool(entry and entry.method in UNLEARNERS))


def _removed_exactly(ledger: Ledger, entry: Entry | None) -> list[int]:
    """By the last exact method behind the model, if only bundled edits have followed it."""
    while entry and (method := UNLEARNERS.get(entry.method)):
        if method.is_exact:
            return entry.rows
        entry = ledger.start_of(entry) if Need.BEFORE in method.needs else None
    return []


def _record_count(ledger: Ledger, rows: Rows) -> int:
    """A recording's ledger lists clients, since it has no records."""
    return (
        Recording.read(ledger.run).record_count(rows) if holds_recording(ledger.run) else len(rows)
    )


def _apart(entries: list[Entry]) -> Iterator[Request]:
    """What each added to those before it."""
    gone: Rows = np.arange(0)
    for entry in entries:
        if len(rows := np.setdiff1d(entry.rows, gone)):
            yield replace(entry.request, rows=rows)
        gone = np.union1d(gone, rows)


def _audited(pair: ReadPair, run: Run, request: Request) -> EarlierRequest:
    """From the run's before model, which holds every request's records."""
    count = len(request.rows)
    if np.isin(request.rows, run.erased).any() or not (run.folder / BEFORE).exists():
        return EarlierRequest(count, obstacle="gone")
    # References have none of the records that the after model should be without.
    without = pair.entry.rows if pair.entry else run.ledger.returning(request.rows)
    others = np.setdiff1d(
        np.concatenate([without, pair.case.sets.forget, run.erased]), request.rows
    )
    case = case_in(
        run, request, [run.before()] * 2, run.federation.without(others), pair.settings.data.group
    )
    case = replace(case, after=pair.case.after, methods=pair.case.methods, history=None)
    options = pair.settings.audit.under({"threat": "after-only", "attacks": []})
    progress.note(f"Auditing {count:,} records of one request by themselves.")
    try:
        result = audit_case(case.noting(exact_references=False), options, pair.limits)
    except InputError as error:
        return EarlierRequest(count, obstacle=str(error))
    return EarlierRequest(count, result.checks["influence"])
