"""The error that a user can fix."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class InputError(Exception):
    """Bad usage or input. The message names the file, the cause and the remedy."""


def some(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    shown = [str(item) for item in islice(items, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def pick(choices: Mapping[str, T], name: str, kind: str) -> T:
    if name not in choices:
        raise InputError(f"There is no {kind} {name!r}. Choose from: {some(choices, 40)}.")
    return choices[name]


@contextmanager
def reading(path: Path, kind: str, remedy: str = "Copy or save it again.") -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into one clear line."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file. Check the path.")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty. {remedy}")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the text is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path}: cannot be read as {kind} ({cause}). {remedy}") from error
    except Exception as error:
        cause = str(error).partition("\n")[0][:160] or type(error).__name__
        raise InputError(f"{path}: damaged, or not {kind} ({cause}). {remedy}") from error
