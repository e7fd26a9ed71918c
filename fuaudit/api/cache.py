"""`fuaudit cache`."""

from pathlib import Path

from pydantic import Field

from fuaudit.errors import InputError
from fuaudit.references.cache import KEPT_DAYS, Cache
from fuaudit.schema import Result


class CacheResult(Result):
    schema_version: int = Field(default=1, alias="schema")
    path: Path
    entries: int
    bytes: int
    limit_bytes: int
    days: int = KEPT_DAYS
    cleared: int


def cache(*, clear: bool = False) -> CacheResult:
    """What the cache of shadow scores holds, after emptying it if asked."""
    own = Cache()
    cleared = len(own.entries()) * clear
    if clear:
        try:
            own.clear()
        except OSError as error:
            raise InputError(
                f"{own.folder}: cannot be cleared ({error.strerror}). Check the folder."
            ) from error
    sizes = [status.st_size for status in own.entries().values()]
    return CacheResult(
        path=own.folder,
        entries=len(sizes),
        bytes=sum(sizes),
        limit_bytes=own.largest,
        cleared=cleared,
    )
