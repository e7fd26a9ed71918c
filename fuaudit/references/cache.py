"""Scores kept between audits, by the hash of all that made them. Never records or weights."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from fuaudit.audit import storage
from fuaudit.errors import InputError
from fuaudit.files import delete, write_whole
from fuaudit.schema import Versioned

LARGEST_BYTES = 2 << 30
# The scores are of people's records, so they do not stay for good.
KEPT_DAYS = 30
T = TypeVar("T")


class CacheResult(Versioned):
    path: Path
    entries: int
    bytes: int
    limit_bytes: int
    days: int = KEPT_DAYS
    cleared: int


@dataclass(frozen=True)
class Cache:
    """Entries are written whole and never changed, so audits can share it without locks. One that
    cannot be read or written is only a miss."""

    folder: Path = field(default_factory=lambda: user_cache_path("fuaudit") / "shadows")
    largest: int = LARGEST_BYTES

    @classmethod
    def opened(cls) -> "Cache | None":
        """None unless the folder is this user's alone: whoever can write there can forge a pass."""
        cache = cls()
        try:
            cache.folder.mkdir(0o700, parents=True, exist_ok=True)
            if os.name == "posix" and cache.folder.stat().st_uid != os.getuid():
                return None
            if cache.folder.stat().st_mode & 0o022 and os.name == "posix":
                cache.clear()
            cache.folder.chmod(0o700)
        except (OSError, InputError):
            return None
        cache.trim()
        return cache

    def get(self, key: str, kind: type[T]) -> T | None:
        path = self.folder / f"{key}.npz"
        try:
            stored_as, value = storage.from_bytes(path.read_bytes(), tuple[str, kind])  # type: ignore[valid-type]
            os.utime(path)
        except Exception:
            return None
        return value if stored_as == key else None

    def put(self, key: str, value: object) -> None:
        with suppress(InputError):
            write_whole(self.folder / f"{key}.npz", storage.to_bytes((key, value)), mode=0o600)

    def entries(self) -> dict[Path, os.stat_result]:
        """The last used first, and with any that a killed audit left half written."""
        found = {}
        for path in self.folder.glob("*.npz*"):
            with suppress(OSError):
                found[path] = path.stat()
        return dict(sorted(found.items(), key=lambda entry: -entry[1].st_mtime))

    def trim(self) -> None:
        total = 0
        for path, status in self.entries().items():
            total += status.st_size
            kept = KEPT_DAYS * 86400 if path.suffix == ".npz" else 60
            if total > self.largest or time.time() - status.st_mtime > kept:
                with suppress(OSError):
                    path.unlink()

    def clear(self) -> None:
        for path in self.entries():
            delete(path)

    def status(self, clear: bool = False) -> CacheResult:
        """What it holds, after emptying it if asked."""
        cleared = len(self.entries()) * clear
        if clear:
            self.clear()
        sizes = [status.st_size for status in self.entries().values()]
        return CacheResult(
            path=self.folder,
            entries=len(sizes),
            bytes=sum(sizes),
            limit_bytes=self.largest,
            cleared=cleared,
        )
