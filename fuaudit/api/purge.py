"""`fuaudit purge`."""

from pathlib import Path

from pydantic import Field

from fuaudit.errors import InputError
from fuaudit.federated.folder import BEFORE, history_files, holds_recording, holds_run
from fuaudit.federated.recording import Recording
from fuaudit.federated.run import Manifest
from fuaudit.files import PathLike
from fuaudit.schema import Result


class PurgeResult(Result):
    schema_version: int = Field(default=1, alias="schema")
    files: int
    bytes: int
    before: Path | None
    """The before model, if it is still there. It holds the forgotten records too."""


def purge(*, dir: PathLike = ".") -> PurgeResult:
    """Delete a run's history for good. Methods that need it are refused from then on."""
    folder = Path(dir)
    if not holds_run(folder) and not holds_recording(folder):
        raise InputError(f"{folder}: holds no run. Name its folder with --dir.")
    # The manifest goes first, so that an interrupted purge leaves a sound run and can be repeated.
    contents = (Manifest if holds_run(folder) else Recording).read(folder)
    contents.model_copy(update={"history_sha256": [], "is_purged": True}).write(folder)
    files = history_files(folder)
    size = sum(path.lstat().st_size for path in files)
    for path in files:
        try:
            path.unlink()
        except OSError as error:
            raise InputError(
                f"{path}: cannot be deleted ({error.strerror}). Check the folder."
            ) from error
    before = folder / BEFORE
    return PurgeResult(files=len(files), bytes=size, before=before if before.exists() else None)
