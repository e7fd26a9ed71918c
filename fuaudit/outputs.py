"""Telling a result that fuaudit wrote, which it may replace, from a file of the user's."""

import re
from pathlib import Path

from fuaudit.errors import InputError
from fuaudit.files import changing

_BEGINNINGS = re.compile(
    rb'\{\n  "schema": \d+,\n  "\w+": |\{\n  "unlearners": |set,row,residual|method,status,'
    rb"|<!-- fuaudit -->"
    # A result that a tool has reformatted or trimmed must not stay as an old pass.
    rb'|\{\s*("schema": ?\d+,\s*("kind": ?"attack",\s*)?)?"verdict": ?"(pass|fail|inconclusive)"'
)
_MARKS = (
    b'<meta name="generator" content="fuaudit">',
    b'<testsuites name="fuaudit"',
    b'"driver": {\n          "name": "fuaudit"',
    b"Software\0fuaudit",
    b"<dc:title>fuaudit</dc:title>",
    b"/Creator (fuaudit)",
)


def is_earlier_output(path: Path) -> bool:
    if not path.is_file():
        return False
    with changing(path, "read"), path.open("rb") as file:
        start = file.read(-1 if path.suffix.lower() == ".pdf" else 4096)
    return bool(_BEGINNINGS.match(start)) or any(mark in start for mark in _MARKS)


def check_replaceable(path: Path, force: bool) -> None:
    """An empty file, such as `mktemp` makes, has nothing to lose."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: a result may not take this file's place. Choose another name.")
    if path.exists() and path.stat().st_size and not force and not is_earlier_output(path):
        raise InputError(
            f"{path}: exists, and fuaudit did not write it. Choose another name, or use --force "
            "to replace it."
        )
