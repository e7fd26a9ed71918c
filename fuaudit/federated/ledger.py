"""The requests that a run has served, each under the hash of the after model that it produced.

Requests name people, so they stay out of `fuaudit.toml` and out of the checkpoints.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from fuaudit.arrays import Rows
from fuaudit.data.requests import Request
from fuaudit.errors import reading
from fuaudit.federated.folder import AFTER, PRIVATE
from fuaudit.federated.privacy import Guarantee
from fuaudit.files import write_whole


class Entry(BaseModel):
    number: int
    method: str
    settings: dict[str, Any]
    terms: list[str]
    rows: list[int]
    kind: list[int]
    file: str = AFTER
    """Where the after model was written, from the run's folder."""
    defenses: list[str] = []
    privacy: Guarantee | None = None
    earlier: list[str] = []
    """The methods of the requests that it followed on from. `rows` has theirs too."""

    @property
    def request(self) -> Request:
        return Request(self.terms, np.array(self.rows), np.array(self.kind))


@dataclass(frozen=True)
class Ledger:
    run: Path

    @property
    def folder(self) -> Path:
        return self.run / PRIVATE / "requests"

    def entries(self) -> dict[str, Entry]:
        """By the after model's hash, oldest first."""
        entries = {}
        for path in self.folder.glob("*.json"):
            with reading(path, "a recorded request", "Remove it and give the request as --forget."):
                entries[path.stem] = Entry.model_validate_json(path.read_bytes())
        return dict(sorted(entries.items(), key=lambda item: item[1].number))

    def gone_from(self, model: str) -> Rows:
        """The rows that the run had removed from the model with this hash, if it made that one."""
        entry = self.entries().get(model)
        return np.array(entry.rows if entry else [], np.int64)

    def latest(self) -> Entry | None:
        return next(reversed(self.entries().values()), None)

    def record(
        self, after: str, request: Request, method: str, settings: dict[str, Any], **lineage: Any
    ) -> None:
        latest, same = self.latest(), self.entries().get(after)
        if same and same.rows != request.rows.tolist():
            # One model now answers two requests, so an audit of it must cover both.
            request = request.after(same.request)
        entry = Entry(
            number=latest.number + 1 if latest else 1,
            method=method,
            settings=settings,
            terms=request.terms,
            rows=request.rows.tolist(),
            kind=request.kind.tolist(),
            **lineage,
        )
        write_whole(self.folder / f"{after}.json", entry.model_dump_json())
