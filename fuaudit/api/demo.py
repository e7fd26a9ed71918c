"""The demo: a deletion, its audit and its report."""

from dataclasses import replace
from pathlib import Path

from fuaudit.api.attack import audit_pair
from fuaudit.arguments import Arguments
from fuaudit.audit.result import AuditResult
from fuaudit.erasure.in_run import serve
from fuaudit.erasure.plan import Order
from fuaudit.erasure.result import UnlearnResult
from fuaudit.errors import InputError
from fuaudit.files import delete, sha256, write_whole
from fuaudit.outputs import check_replaceable
from fuaudit.report.writing import write_reports
from fuaudit.runs.folder import AFTER, holds_run
from fuaudit.runs.ledger import Ledger
from fuaudit.runs.manifest import Manifest
from fuaudit.schema import Result
from fuaudit.simulation.unlearners import create_unlearner

METHOD, REQUEST = "federaser", "client:0"


class DemoResult(Result):
    unlearned: UnlearnResult
    audit: AuditResult
    saved: Path
    report: Path


def demonstrate(arguments: Arguments) -> DemoResult:
    folder, force = arguments.folder, arguments.force
    saved, report = folder / "result.json", folder / "report.html"
    for path in (saved, report):
        check_replaceable(path, force)
    if holds_run(folder):
        if Manifest.read(folder).data.source != "mnist":
            raise InputError(f"{folder}: holds a run of your own. Give the demo another --dir.")
        # The demo may repeat itself, but replaces nothing else.
        made = (folder / AFTER).exists() and Ledger(folder).entry_of(
            sha256(folder / AFTER, is_input=False)
        )
        force |= bool(made and (made.method, made.terms) == (METHOD, [REQUEST]))
    request = replace(arguments.including(forget=REQUEST, data="mnist"), force=force)
    unlearned = serve(Order(create_unlearner(METHOD, None, request.found.methods), request))
    for path in (saved, report):
        delete(path)
    result = audit_pair(
        unlearned.before, folder / AFTER, replace(arguments, dir=None, checkpoint=unlearned.before)
    )
    write_whole(saved, result.to_json())
    write_reports(result, [report], None, False)
    return DemoResult(unlearned=unlearned, audit=result, saved=saved, report=report)
