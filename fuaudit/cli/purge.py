from pathlib import Path

from fuaudit.cli import options as o
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit purge --dir run"


def purge(dir: o.Dir = Path(), json: o.Json = None, quiet: o.Quiet = False) -> None:
    """Delete a run's history, which still encodes forgotten records.

    This cannot be undone, and methods that need the history are refused from then on.
    """
    from fuaudit.api.purge import purge
    from fuaudit.report.text import printable

    result = purge(dir=dir)
    lines = [f"Deleted {result.files:,} files of history ({result.bytes / 1e6:,.1f} MB)."]
    if result.before:
        lines.append(f"{result.before} holds the records too. Delete it once the audit is done.")
    deliver(result, json, quiet, *map(printable, lines))
