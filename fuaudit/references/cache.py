"""Arrays kept between audits, by the hash of all that made them. Never records or weights."""

import io
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from fuaudit.arrays import Array
from fuaudit.errors import InputError
from fuaudit.files import write_whole

LARGEST_BYTES = 2 << 30
# The scores are of people's records, so they do not stay for good.
KEPT_DAYS = 30
Arrays = dict[str, Array]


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
        except OSError:
            return None
        cache.trim()
        return cache

    def get(self, key: str) -> Arrays | None:
        path = self.folder / f"{key}.npz"
        try:
            # The archive's checksums catch a damaged entry.
            with np.load(io.BytesIO(path.read_bytes())) as file:
                arrays = dict(file)
            os.utime(path)
        except Exception:
            return None
        return arrays if str(arrays.pop("key", "")) == f"{key}/{len(arrays)}" else None

    def put(self, key: str, arrays: Mapping[str, Any]) -> None:
        content = io.BytesIO()
        np.savez(content, key=f"{key}/{len(arrays)}", **arrays)
        with suppress(InputError):
            write_whole(self.folder / f"{key}.npz", content.getvalue(), mode=0o600)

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
            path.unlink(missing_ok=True)
