"""What a result says of how it came about. It names files, but never a request or a record."""

import os
import platform
import shlex
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fuaudit.api.declaration import SHARED, flag_of, option_of
from fuaudit.arguments import Arguments
from fuaudit.audit.result import Record
from fuaudit.data.requests import is_request
from fuaudit.files import SETTINGS_FILE
from fuaudit.sources.pair import ReadPair

LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "pandas")


def record_of(before: object, after: object, arguments: Arguments, pair: ReadPair) -> Record:
    options, entry = pair.settings.audit, pair.entry
    files = {"before": _word(before), "after": _word(after)}
    words = ["fuaudit", "attack", *files.values()]
    limits = [f"{name}={limit}" for name, limit in (arguments.limits or {}).items()]
    given: dict[str, Any] = {
        **arguments.keywords,
        "limits": limits,
        "config": arguments.config,
        "dir": arguments.dir,
    }
    # The workers change no result, and a report has no need of a cluster's address.
    for name, value in (given | {"seed": options.seed, "workers": None}).items():
        option, flag = option_of(SHARED[name]), flag_of(SHARED[name])
        if isinstance(value, bool):
            words += [flag] * (not value)
        elif value is not None:
            is_list = isinstance(value, list | tuple) and name not in arguments.objects
            items: Any = value if is_list and option.repeats else [value]
            words += [word for item in items for word in (flag, _word(item))]
    method = f"{options.unlearner}, as stated" if options.unlearner else "not known"
    settings = os.path.relpath(arguments.config or arguments.folder / SETTINGS_FILE)
    return Record(
        date=datetime.now(UTC).date().isoformat(),
        reference=options.reference,
        deployment=options.deployment,
        method=", then ".join([*entry.earlier, entry.method]) if entry else method,
        files=files | {"settings": settings},
        command=shlex.join(words),
        versions={"python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
    )


def _word(value: object) -> str:
    if is_request(value):
        return "REQUEST"
    if isinstance(value, list | tuple) and all(isinstance(v, str | int | float) for v in value):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, str | int | float | os.PathLike) else "IN-MEMORY"
