"""The requests that a run has served, each under the hash of the after model that it produced.

Requests name people, so they stay out of `fuaudit.toml` and out of the checkpoints.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from fuaudit.data.requests import Request
from fuaudit.errors import reading
from fuaudit.federated.run import AFTER, PRIVATE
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
    earlier: dict[str, list[int]] = {}
    """The after models that it followed on from, by hash, with the rows that each had lost."""
    follows_rebuild: bool = False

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

    def latest(self) -> Entry | None:
        return next(reversed(self.entries().values()), None)

    def record(
        self, after: str, request: Request, method: str, settings: dict[str, Any], **lineage: Any
    ) -> None:
        latest = self.latest()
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
