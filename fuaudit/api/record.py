"""What a result says of how it came about. It names files, but never a request or a record."""

import os
import platform
import shlex
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fuaudit.audit.result import Record
from fuaudit.data.requests import is_request
from fuaudit.settings import AuditOptions

LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "pandas")
SPELLINGS = {"limits": "limit"}
REPEATED = ("forget", "drop", "defense")


def record_of(
    before: object, after: object, arguments: Mapping[str, Any], options: AuditOptions, method: str
) -> Record:
    files = {"before": _word(before), "after": _word(after)}
    words = ["fuaudit", "attack", *files.values()]
    given: dict[str, Any] = {**arguments, "seed": options.seed}
    for name, value in given.items():
        flag = f"--{SPELLINGS.get(name, name).replace('_', '-')}"
        if name in ("gate", "cache"):
            words += [f"--no-{name}"] * (value is False)
        elif name == "workers":
            continue  # It changes no result, and a report has no need of a cluster's address.
        elif name == "limits":
            words += [
                word for own in (value or {}).items() for word in (flag, "{}={}".format(*own))
            ]
        elif value is not None:
            is_list = (
                name in REPEATED
                and isinstance(value, list | tuple)
                and all(isinstance(v, str) for v in value)
            )
            words += [
                word for own in (value if is_list else [value]) for word in (flag, _word(own))
            ]
    return Record(
        date=datetime.now(UTC).date().isoformat(),
        reference=options.reference,
        deployment=options.deployment,
        method=method,
        files=files,
        command=shlex.join(words),
        versions={"python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
    )


def _word(value: object) -> str:
    if is_request(value):
        return "REQUEST"
    if isinstance(value, list | tuple) and all(isinstance(own, str | int | float) for own in value):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, str | int | float | os.PathLike) else "IN-MEMORY"
