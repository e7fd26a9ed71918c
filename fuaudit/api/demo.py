"""`fuaudit demo`."""

from pathlib import Path

from fuaudit.api.attack import attack
from fuaudit.api.unlearn import unlearn
from fuaudit.api.unlearn_result import UnlearnResult
from fuaudit.api.write_report import write_report
from fuaudit.audit.result import AuditResult
from fuaudit.errors import InputError
from fuaudit.files import PathLike, delete, sha256, write_whole
from fuaudit.outputs import check_replaceable
from fuaudit.runs.folder import AFTER, holds_run
from fuaudit.runs.ledger import Ledger
from fuaudit.runs.manifest import Manifest
from fuaudit.schema import Result

METHOD, REQUEST = "federaser", "client:0"


class DemoResult(Result):
    unlearned: UnlearnResult
    audit: AuditResult
    saved: Path
    report: Path


def demo(
    *, dir: PathLike = ".", seed: int = 0, device: str = "auto", force: bool = False
) -> DemoResult:
    """Train on the bundled MNIST, remove a client with FedEraser, audit, and write a report."""
    folder = Path(dir)
    saved, report = folder / "result.json", folder / "report.html"
    for path in (saved, report):
        check_replaceable(path, force)
    if holds_run(folder):
        if Manifest.read(folder).data.source != "mnist":
            raise InputError(f"{folder}: holds a run of your own. Give the demo another --dir.")
        # The demo may repeat itself, but replaces nothing else.
        made = (folder / AFTER).exists() and Ledger(folder).entry_of(sha256(folder / AFTER))
        force |= bool(made and (made.method, made.terms) == (METHOD, [REQUEST]))
    unlearned = unlearn(
        METHOD, forget=REQUEST, data="mnist", dir=folder, seed=seed, device=device, force=force
    )
    for path in (saved, report):
        delete(path)
    result = attack(unlearned.before, folder / AFTER, seed=seed, device=device)
    write_whole(saved, result.to_json())
    write_report(result, report)
    return DemoResult(unlearned=unlearned, audit=result, saved=saved, report=report)
