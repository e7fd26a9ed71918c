"""Writing files whole or not at all, and naming them by content."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fuaudit.errors import InputError, reading

SETTINGS_FILE = "fuaudit.toml"
PathLike = str | os.PathLike[str]


def write_whole(path: Path, content: bytes | str, mode: int = 0o666) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with changing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(mode)
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def changing(path: Path, how: str = "written") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path}: cannot be {how} ({error.strerror}). Check the folder and the free space."
        ) from error


def delete(path: Path) -> None:
    with changing(path, "deleted"):
        path.unlink(missing_ok=True)


def sha256(path: Path, is_input: bool = True) -> str:
    """An input is never written over."""
    guard = reading(path, "a file") if is_input else changing(path, "read")
    with guard, path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
