"""Limits on input, far above real use, so that a runaway file is refused before it fills memory."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path

from fuaudit.errors import InputError

LARGEST_FILE = 16 << 30
LARGEST_RATIO = 200
ANY_RATIO_BELOW = 256 << 20
MOST_VALUES = 1 << 32

DECOMPRESSORS: dict[str, Callable[[Path], BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}


def check_size(path: Path, unpacked: int) -> None:
    if unpacked > LARGEST_FILE:
        raise InputError(
            f"{path}: holds more than the limit of {LARGEST_FILE >> 30} GiB. Give a sample of it."
        )
    if unpacked > max(ANY_RATIO_BELOW, LARGEST_RATIO * path.stat().st_size):
        raise InputError(
            f"{path}: unpacks to more than the limit of {LARGEST_RATIO} times its size. "
            "If you trust it, save it as CSV, or in another form that does not compress."
        )


def check_archive(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))


def check_values(name: str, records: int, width: int) -> None:
    if records * width > MOST_VALUES:
        raise InputError(
            f"{name}: {records:,} records of {width:,} values each are past the limit of "
            f"{MOST_VALUES:,} values. Give a sample of it."
        )


def unpacked_bytes(path: Path) -> bytes:
    check_size(path, path.stat().st_size)
    if path.suffix.lower() == ".zip":
        check_archive(path)
        with zipfile.ZipFile(path) as archive:
            names = [n for n in archive.namelist() if not n.startswith("__MACOSX") and n[-1] != "/"]
            if len(names) != 1:
                raise InputError(f"{path}: holds {len(names)} files. Unpack it and name the table.")
            return archive.read(names[0])
    if path.suffix.lower() not in DECOMPRESSORS:
        return path.read_bytes()
    chunks, size = [], 0
    with DECOMPRESSORS[path.suffix.lower()](path) as file:
        while chunk := file.read(16 << 20):
            chunks.append(chunk)
            size += len(chunk)
            check_size(path, size)
    return b"".join(chunks)
