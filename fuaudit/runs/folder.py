"""The folder of a federation, whether fuaudit trained it (a run) or watched it (a recording)."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from fuaudit import progress
from fuaudit.errors import InputError, reading
from fuaudit.files import SETTINGS_FILE, changing, write_whole

FORMAT = 2
BEFORE = "before.safetensors"
AFTER = "after.safetensors"
HISTORY = "history"
PRIVATE = "private"
MANIFEST = f"{PRIVATE}/run.json"
RECORDING = f"{PRIVATE}/recording.json"
SPLIT = f"{PRIVATE}/split.safetensors"
ROSTER = f"{PRIVATE}/roster.safetensors"
UNFINISHED = f"{PRIVATE}/unfinished"
LOCK = f"{PRIVATE}/lock"


class Contents(BaseModel):
    """The folder's index file, which holds the hashes of its history."""

    file: ClassVar[str]

    format: int = FORMAT
    history_sha256: list[str] = []
    is_purged: bool = False

    def write(self, folder: Path) -> None:
        self.format = FORMAT
        write_whole(folder / self.file, self.model_dump_json(indent=1, exclude_none=True))

    @classmethod
    def read(cls, folder: Path) -> Self:
        class Version(BaseModel):
            format: int

        path = folder / cls.file
        with reading(path, "a run's manifest", "Restore it, or train again in another folder."):
            text = path.read_bytes()
            if (found := Version.model_validate_json(text).format) not in (1, FORMAT):
                raise InputError(
                    f"{path}: has format {found}, and this fuaudit reads 1 and {FORMAT}. "
                    "Upgrade it."
                )
            return cls.model_validate_json(text)


def holds_run(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def holds_recording(folder: Path) -> bool:
    return (folder / RECORDING).exists()


def history_files(folder: Path) -> list[Path]:
    """Includes any that an interruption left half written."""
    return sorted((folder / HISTORY).glob("*round-*.safetensors*"))


def leftovers(folder: Path) -> list[Path]:
    """What interrupted commands left behind. Hold the lock, or these may still be in use."""
    patterns = [f"{UNFINISHED}/*", f"{PRIVATE}/**/.*.partial", f"{HISTORY}/.*.partial"]
    patterns += [".*.safetensors.*.partial", f".{SETTINGS_FILE}.*.partial"]
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def check_unused(folder: Path, may_replace: bool, remedy: str) -> None:
    if holds_run(folder):
        raise InputError(
            f"{folder}: already holds a run, which is never retrained. Use another --dir."
        )
    if holds_recording(folder):
        raise InputError(
            f"{folder}: holds a recording, which has no records and is never replaced. It serves "
            "unlearn, attack, defend, reconstruct and purge. For this, use another folder."
        )
    if (folder / BEFORE).exists() and not may_replace:
        raise InputError(f"{folder / BEFORE}: exists. {remedy}")


def keep_private(folder: Path) -> None:
    """Both folders tell of individual records, so they stay out of version control and from
    other users."""
    for name in (PRIVATE, HISTORY):
        if not (folder / name / ".gitignore").exists():
            with changing(folder / name):
                (folder / name).mkdir(parents=True, exist_ok=True)
                (folder / name).chmod(0o700)
            write_whole(folder / name / ".gitignore", "*\n")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Held by whatever changes the folder. Another such command waits, and a kill releases it."""
    path = folder / LOCK
    made = [place for place in path.parents if not place.exists()]
    lock = FileLock(path.resolve())
    with changing(path):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress.note(f"Waiting for another command that is changing {folder.resolve()}.")
            lock.acquire()
    try:
        yield
    finally:
        # Whoever waits notices that the file is gone, and makes another.
        with suppress(OSError):
            path.unlink()
            # A command that was refused leaves nothing behind.
            for place in made:
                place.rmdir()
        lock.release()
