"""Progress on standard error: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from fuaudit.progress import Advance, listening

SECONDS_BETWEEN_LINES = 15


def showing_progress(quiet: bool) -> AbstractContextManager[None]:
    return nullcontext() if quiet else listening(_stage)


def _stage(description: str, total: float) -> AbstractContextManager[Advance]:
    return (_bar if total and sys.stderr.isatty() else _lines)(description, total)


@contextmanager
def _bar(description: str, total: float) -> Iterator[Advance]:
    from rich import progress

    from fuaudit.report.text import console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(compact=True),
        "left",
    )
    with progress.Progress(*columns, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _lines(description: str, total: float) -> Iterator[Advance]:
    print(description + "..." * bool(total), file=sys.stderr)
    done, started = 0.0, time.monotonic()
    printed = started

    def advance(amount: float) -> None:
        nonlocal done, printed
        done, now = done + amount, time.monotonic()
        if now - printed > SECONDS_BETWEEN_LINES and done < total:
            printed, left = now, (now - started) * (total / done - 1)
            print(f"  {done / total:.0%}, about {left:.0f} s left", file=sys.stderr)

    yield advance
