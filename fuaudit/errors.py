"""The error that a user can fix."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
_inputs: ContextVar[set[Path]] = ContextVar("inputs")
OUT_OF_MEMORY = "The work does not fit in the GPU's free memory. Free some, or use --device cpu."
LFS_POINTER = b"version https://git-lfs"


class InputError(Exception):
    """Bad usage or input. The message names the file, the cause and the remedy.

    Problems that were found together are its `args`, one line each.
    """

    def __str__(self) -> str:
        return "\n".join(self.args)


class Problems:
    """Collects input errors, so that one run reports them all."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, line: str | None) -> None:
        if line and line not in self.lines:
            self.lines.append(line)

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            for line in error.args:
                self.add(line)

    def raise_any(self) -> None:
        if self.lines:
            raise InputError(*self.lines)


def cause_of(error: Exception) -> str:
    return (str(error) if isinstance(error, InputError) else repr(error))[:300]


def some(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    shown = [str(item) for item in islice(items, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def pick(choices: Mapping[str, T], name: str, kind: str) -> T:
    if name not in choices:
        raise InputError(f"There is no {kind} {name!r}. Choose from: {some(choices, 40)}.")
    return choices[name]


def extra(module: str, name: str, needed_by: str) -> Any:
    """A module that only one of the package's extras installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_by} needs {module}. Install it with: pip install 'fuaudit[{name}]'"
        ) from error


@contextmanager
def tracking_inputs() -> Iterator[None]:
    """Notes the files that one call reads, so that no result replaces one under another name."""
    outer, token = inputs_read(), _inputs.set(set())
    try:
        yield
    finally:
        outer |= inputs_read()
        _inputs.reset(token)


def inputs_read() -> set[Path]:
    return _inputs.get(set())


@contextmanager
def reading(path: Path, kind: str, remedy: str = "Copy or save it again.") -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into one clear line."""
    inputs_read().add(path)
    if not path.exists():
        raise InputError(f"{path}: there is no such file. Check the path.")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty. {remedy}")
    try:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise InputError(f"{path}: is a Git LFS pointer. Fetch it with: git lfs pull")
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path}: does not fit in memory, or is damaged. {remedy}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the text is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path}: cannot be read as {kind} ({cause}). {remedy}") from error
    except Exception as error:
        cause = str(error).partition("\n")[0][:160] or type(error).__name__
        raise InputError(f"{path}: damaged, or not {kind} ({cause}). {remedy}") from error
