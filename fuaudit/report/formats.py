"""A result in the format that a file's name asks for."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from fuaudit.errors import InputError

if TYPE_CHECKING:
    from fuaudit.report.stored import Reportable

# Writers as `module:function`, so that each is imported only if it is asked for.
DOCUMENTS = {".html": "html:to_html", ".pdf": "pdf:to_pdf", ".md": "markdown:to_markdown"}
FOR_PIPELINES = {".xml": "pipelines:to_junit", ".sarif": "pipelines:to_sarif"}
PICTURES = (".png", ".svg", ".pdf")


def check_report_name(path: Path, has_checks: bool) -> None:
    known = [*DOCUMENTS, *(FOR_PIPELINES if has_checks else ())]
    if path.suffix.lower() not in known:
        raise InputError(f"{path}: is no format for this report. End it in {', '.join(known)}.")


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in PICTURES:
        raise InputError(
            f"{path}: is no picture that fuaudit writes. End it in {' or '.join(PICTURES)}."
        )


def rendered(result: "Reportable", path: Path) -> bytes:
    from fuaudit.report.documents import document

    check_report_name(path, has_checks=result.kind == "attack")
    suffix = path.suffix.lower()
    write = resolve_name(f"fuaudit.report.{(DOCUMENTS | FOR_PIPELINES)[suffix]}")
    content: bytes = write(document(result) if suffix in DOCUMENTS else result)
    return content
