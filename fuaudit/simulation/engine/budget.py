"""The time that `--budget` allows."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_budget: ContextVar[tuple[float, float] | None] = ContextVar("budget", default=None)


class OutOfTime(BaseException):
    """Like `KeyboardInterrupt`, it passes through `except Exception`."""


@contextmanager
def clock() -> Iterator[None]:
    """The budget counts from the outermost `clock()`. Outside one, there is no budget."""
    token = _budget.set(_budget.get() or (time.monotonic(), math.inf))
    try:
        yield
    finally:
        _budget.reset(token)


def allow(seconds: float | None) -> None:
    if running := _budget.get():
        _budget.set((running[0], seconds or math.inf))


def seconds_left(share: float) -> float:
    """The seconds until `share` of the budget is spent."""
    since, seconds = _budget.get() or (0, math.inf)
    return max(0, since + share * seconds - time.monotonic())
