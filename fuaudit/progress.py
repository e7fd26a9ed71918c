"""How long work tells whoever is listening how far it has come. By default nobody is."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float], AbstractContextManager[Advance]]


def _ignore(amount: float) -> None:
    pass


_listener: ContextVar[Listener] = ContextVar("listener", default=lambda *_: nullcontext(_ignore))
_advance: ContextVar[Advance] = ContextVar("advance", default=_ignore)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def stage(description: str, total: float) -> Iterator[Advance]:
    """Training stages count the records passed through a model."""
    with _listener.get()(description, total) as advance_stage:
        token = _advance.set(advance_stage)
        try:
            yield advance_stage
        finally:
            _advance.reset(token)


@contextmanager
def muted(advance: Advance = _ignore) -> Iterator[None]:
    """For training inside a stage that counts something else. `advance` hears of it instead."""
    token = _advance.set(advance)
    try:
        yield
    finally:
        _advance.reset(token)


def note(text: str) -> None:
    """A stage with no work: just something to say."""
    with stage(text, 0):
        pass


def advancing() -> Advance:
    return _advance.get()


def advance(amount: float = 1) -> None:
    _advance.get()(amount)


@contextmanager
def unheard() -> Iterator[None]:
    """For whole stages inside another."""
    with listening(lambda *_: nullcontext(_ignore)), muted():
        yield
