"""The models that a run has made, and the requests behind them. Entries are only ever added.

Requests name people, so they stay out of `fuaudit.toml` and out of the checkpoints.

A model is first written under a hidden name, then its entry, and then it is renamed. An entry
counts only once that hidden file is gone, so the one rename makes both the model and its entry.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from fuaudit.arrays import Rows
from fuaudit.data.requests import Request
from fuaudit.errors import InputError, reading
from fuaudit.files import changing, delete, sha256, write_whole
from fuaudit.runs.folder import AFTER, PRIVATE
from fuaudit.simulation.federated.privacy import Guarantee

RESTORE = "Restore it from a backup: without it, deleted records could come back."


class Entry(BaseModel):
    number: int = 0
    sha256: str = ""
    """The model's hash. In format 1 it is the entry's file name."""
    method: str
    settings: dict[str, Any]
    terms: list[str]
    rows: list[int]
    kind: list[int]
    set_aside: list[int] | None = None
    """Rows that the request names too, but that the run never trained on."""
    file: str = AFTER
    """Where the model was written, from the run's folder."""
    defenses: list[str] = []
    privacy: Guarantee | None = None
    earlier: list[str] = []
    """The methods of the requests that it followed on from. `rows` has theirs too."""
    start: str | None = None
    """The SHA-256 of the after model that it followed on from."""
    is_upload: bool = False
    is_experiment: bool = False

    @property
    def request(self) -> Request:
        rows, set_aside = np.array(self.rows, np.int64), np.array(self.set_aside or [], np.int64)
        return Request(self.terms, rows, np.array(self.kind), set_aside=set_aside)


def joined(entries: Sequence[Entry]) -> Request | None:
    """One request for all that these removed."""
    whole = None
    for entry in reversed(entries):
        if whole is None:
            whole = entry.request
        elif not np.isin(entry.rows, whole.rows).all():
            whole = whole.after(entry.request)
    return whole


@dataclass(frozen=True)
class Ledger:
    """It is read once. Whoever changes it holds the folder's lock."""

    run: Path

    @property
    def folder(self) -> Path:
        return self.run / PRIVATE / "requests"

    @cached_property
    def _stored(self) -> dict[Path, Entry]:
        stored = {}
        for path in self.folder.glob("*.json"):
            with reading(path, "a recorded request", RESTORE):
                stored[path] = entry = Entry.model_validate_json(path.read_bytes())
            entry.sha256 = entry.sha256 or path.stem
        return dict(sorted(stored.items(), key=lambda item: item[1].number))

    @cached_property
    def entries(self) -> list[Entry]:
        """Oldest first."""
        return [entry for entry in self._stored.values() if not self._staged(entry).exists()]

    @property
    def served(self) -> list[Entry]:
        """The entries whose records all later models must keep out."""
        return [entry for entry in self.entries if not (entry.is_upload or entry.is_experiment)]

    @cached_property
    def deleted(self) -> Request | None:
        """All that the run has been asked to forget for good."""
        return joined(self.served)

    def returning(self, without: Rows) -> Rows:
        """The deleted rows that would come back in a model that leaves out only `without`."""
        return np.setdiff1d(self.deleted.rows, without) if self.deleted else without[:0]

    def is_kept_by(self, request: Request) -> bool:
        """Whether the request covers every row that was deleted earlier."""
        return not len(self.returning(request.rows))

    def entry_of(self, model: str) -> Entry | None:
        """The latest entry for the model with this hash, with all that model's requests merged."""
        same = [entry for entry in self.entries if entry.sha256 == model]
        if not (whole := joined(same)):
            return None
        request = {"terms": whole.terms, "rows": whole.rows.tolist(), "kind": whole.kind.tolist()}
        return same[-1].model_copy(update=request)

    def gone_from(self, model: str) -> Rows:
        """The rows that the run had removed from the model with this hash, if it made that one."""
        # A method that does nothing gives a model a second entry, and takes nothing more from it.
        rows = [entry.request.rows for entry in self.entries if entry.sha256 == model]
        return reduce(np.intersect1d, rows) if rows else np.arange(0)

    def start_of(self, entry: Entry) -> Entry | None:
        earlier = (served for served in reversed(self.served) if served.number < entry.number)
        return next((served for served in earlier if served.sha256 == entry.start), None)

    def file_of(self, entry: Entry) -> Path | None:
        """Where its model lies now, if that is where it was written or in the run's folder."""
        places = [self.run / entry.file, *sorted(self.run.glob("*.safetensors"))]
        return next((path for path in places if holds_model(path, entry)), None)

    def append(self, entry: Entry, model: bytes) -> None:
        """Writes the entry, and the model to its `file`: both or neither."""
        self.withdraw_unfinished()
        entry.number = 1 + max((earlier.number for earlier in self.entries), default=0)
        path, staged = self.run / entry.file, self._staged(entry)
        try:
            write_whole(staged, model)
            write_whole(self.folder / f"{entry.number:06}.json", entry.model_dump_json())
            with changing(path):
                staged.replace(path)
        except BaseException:
            self._reread()
            with suppress(InputError):
                self.withdraw_unfinished()
                delete(staged)
            raise
        self._reread()

    def withdraw_unfinished(self) -> None:
        """Removes what a killed command left of an entry that never came to count."""
        for path, entry in [*self._stored.items()]:
            if (staged := self._staged(entry)).exists():
                delete(path)
                delete(staged)
                self._reread()
        for path in [*self.run.glob(".*.safetensors.*staged*"), *self.folder.glob(".*.partial")]:
            delete(path)

    def redact(self, redacted: Sequence[Entry]) -> None:
        """For a purge, which alone may change an entry: see `purging.py`."""
        by_number = {entry.number: entry for entry in redacted}
        for path, entry in self._stored.items():
            if by_number.get(entry.number, entry) != entry:
                write_whole(path, by_number[entry.number].model_dump_json())
        self._reread()

    def _staged(self, entry: Entry) -> Path:
        path = self.run / entry.file
        return path.with_name(f".{path.name}.{entry.number}.staged")

    def _reread(self) -> None:
        for name in ("_stored", "entries", "deleted"):
            vars(self).pop(name, None)


def holds_model(path: Path, entry: Entry) -> bool:
    return path.is_file() and sha256(path, is_input=False) == entry.sha256
