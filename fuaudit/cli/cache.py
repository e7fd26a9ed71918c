from typing import Annotated

import typer

from fuaudit.cli import options as o
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit cache --clear"


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all that it holds.")] = False,
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
) -> None:
    """Show or clear the cached scores of shadow models."""
    from fuaudit.api.cache import cache
    from fuaudit.report.text import printable

    result = cache(clear=clear)
    lines = [f"Deleted {result.cleared:,} entries."] * clear + [
        f"{result.path}: {result.entries:,} entries, {result.bytes / 2**20:,.1f} of at most "
        f"{result.limit_bytes / 2**20:,.0f} MiB. One that is unused for {result.days} days goes."
    ]
    deliver(result, json, quiet, *map(printable, lines))
