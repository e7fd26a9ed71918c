"""Writing files whole or not at all, and naming them by content."""

import hashlib
import os
from pathlib import Path

from fuaudit.errors import InputError, reading

SETTINGS_FILE = "fuaudit.toml"
PathLike = str | os.PathLike[str]


def write_whole(path: Path, content: bytes | str, mode: int = 0o666) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(mode)
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Check the folder and the free space."
        ) from error


def sha256(path: Path) -> str:
    with reading(path, "a file"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
