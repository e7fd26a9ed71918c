"""Writing a result's reports, and confirming which checkpoints it is about."""

import os
from collections.abc import Sequence
from pathlib import Path

from fuaudit.errors import InputError
from fuaudit.files import PathLike, sha256, write_whole
from fuaudit.outputs import check_replaceable
from fuaudit.report.formats import rendered
from fuaudit.report.stored import Reportable, read_result


def write_reports(
    result: Reportable | PathLike,
    out: Sequence[PathLike],
    check: Sequence[PathLike] | None,
    force: bool,
) -> Reportable:
    name = str(result) if isinstance(result, str | os.PathLike) else "The result"
    if isinstance(result, str | os.PathLike):
        result = read_result(Path(result))
    if check:
        _check_belongs(name, result, *map(Path, check))
    for path in map(Path, out):
        check_replaceable(path, force)
    for path, content in [(path, rendered(result, path)) for path in map(Path, out)]:
        write_whole(path, content)
    return result


def _check_belongs(name: str, result: Reportable, before: Path, after: Path) -> None:
    inputs = getattr(result, "inputs", {})
    if not inputs.keys() >= {"before", "after"}:
        raise InputError(f"{name}: is not about a pair of checkpoints. Leave out --check.")
    stored = [inputs[role].sha256 for role in ("before", "after")]
    found = [_hash(before), _hash(after)]
    if stored != found and stored == found[::-1]:
        raise InputError(f"{name}: belongs to these files the other way round. Give BEFORE first.")
    roles = zip(("before", "after"), (before, after), stored, found, strict=True)
    if faults := [
        f"{path}: is not the {role} model that {name} is about. Audit this pair."
        for role, path, old, new in roles
        if old != new
    ]:
        raise InputError(*faults)


def _hash(path: Path) -> str:
    if path.is_file() and path.suffix.lower() != ".json":
        return sha256(path)
    from fuaudit.models.checkpoints import read_checkpoint

    return read_checkpoint(path).sha256
