"""A result in the format that a file's name asks for."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from fuaudit.errors import InputError

if TYPE_CHECKING:
    from fuaudit.report.stored import Reportable

# Each is loaded only if it is asked for.
DOCUMENTS = {".html": "html", ".pdf": "pdf", ".md": "markdown"}
FOR_PIPELINES = {".xml": "junit", ".sarif": "sarif"}


def check_report_name(path: Path, has_checks: bool) -> None:
    known = [*DOCUMENTS, *(FOR_PIPELINES if has_checks else ())]
    if path.suffix.lower() not in known:
        raise InputError(f"{path}: is no format for this report. End it in {', '.join(known)}.")


def rendered(result: "Reportable", path: Path) -> bytes:
    from fuaudit.report.documents import document

    check_report_name(path, has_checks=result.kind == "attack")
    if name := DOCUMENTS.get(path.suffix.lower()):
        content: bytes = getattr(import_module(f"fuaudit.report.{name}"), f"to_{name}")(
            document(result)
        )
    else:
        content = getattr(
            import_module("fuaudit.report.pipelines"), f"to_{FOR_PIPELINES[path.suffix.lower()]}"
        )(result)
    return content
