"""The folder of a federation, whether fuaudit trained it (a run) or watched it (a recording)."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from fuaudit.errors import InputError, reading
from fuaudit.files import write_whole
from fuaudit.settings import FORMAT

BEFORE = "before.safetensors"
AFTER = "after.safetensors"
HISTORY = "history"
PRIVATE = "private"
MANIFEST = f"{PRIVATE}/run.json"
RECORDING = f"{PRIVATE}/recording.json"
SPLIT = f"{PRIVATE}/split.safetensors"


class Contents(BaseModel):
    """The file that vouches for the folder's history."""

    file: ClassVar[str]

    format: int = FORMAT
    history_sha256: list[str] = []
    is_purged: bool = False

    def write(self, folder: Path) -> None:
        write_whole(folder / self.file, self.model_dump_json(indent=1, exclude_none=True))

    @classmethod
    def read(cls, folder: Path) -> Self:
        class Version(BaseModel):
            format: int

        path = folder / cls.file
        with reading(path, "a run's manifest", "Restore it, or train again in another --dir."):
            text = path.read_bytes()
            if (found := Version.model_validate_json(text).format) != FORMAT:
                raise InputError(
                    f"{path}: has format {found}, and this fuaudit reads {FORMAT}. Upgrade it."
                )
            return cls.model_validate_json(text)


def holds_run(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def holds_recording(folder: Path) -> bool:
    return (folder / RECORDING).exists()


def history_files(folder: Path) -> list[Path]:
    """With any that an interruption left half written."""
    return sorted((folder / HISTORY).glob("*round-*.safetensors*"))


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
            write_whole(folder / name / ".gitignore", "*\n")
            (folder / name).chmod(0o700)
