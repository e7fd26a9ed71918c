"""One request to a run, and the earlier ones that it may follow on from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fuaudit.api.runs import request_in, situation_of
from fuaudit.arrays import Rows
from fuaudit.data.requests import Request
from fuaudit.errors import FILES_READ, InputError
from fuaudit.federated.ledger import Ledger
from fuaudit.federated.run import Run
from fuaudit.files import sha256
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.state import State
from fuaudit.seeds import derive
from fuaudit.unlearners.base import Unlearner
from fuaudit.unlearners.suitability import Situation


@dataclass(frozen=True)
class Start:
    """The model that a deletion starts from, and the requests and methods behind it."""

    path: Path
    request: Request | None = None
    earlier: list[str] = field(default_factory=list)

    @property
    def gone(self) -> Rows:
        return self.request.rows if self.request else np.arange(0)


def last_after(folder: Path) -> Start:
    entries = Ledger(folder).entries()
    if not entries:
        raise InputError(f"{folder}: has no after model to follow on from. Leave out --continue.")
    digest, entry = [*entries.items()][-1]
    places = [folder / entry.file, *sorted(folder.glob("*.safetensors"))]
    path = next((own for own in places if own.is_file() and sha256(own) == digest), None)
    if path is None:
        raise InputError(f"{places[0]}: is missing, or no longer the last after model. Restore it.")
    # The others were only looked at.
    FILES_READ.difference_update(own for own in places if own != path)
    return Start(path, entry.request, [*entry.earlier, entry.method])


@dataclass(frozen=True)
class Erasure:
    run: Run
    start: Start
    request: Request

    @classmethod
    def of(
        cls,
        run: Run,
        start: Start,
        forget: str | Sequence[str] | None,
        method: Unlearner,
        seed: int,
    ) -> "Erasure":
        # A second random share must not be the first one again.
        seed = derive(seed, len(start.gone)) if start.request else seed
        erasure = cls(run, start, request_in(run, forget, seed, method.selects(run.data)))
        if not len(erasure.rows) or len(erasure.whole.rows) == len(run.federation.rows):
            raise InputError(
                "--continue: needs a --forget that names records still in the model, but not all."
            )
        return erasure

    @cached_property
    def rows(self) -> Rows:
        return np.setdiff1d(self.request.rows, self.start.gone)

    @cached_property
    def whole(self) -> Request:
        """With the earlier requests."""
        return self.request.after(self.start.request) if self.start.request else self.request

    @cached_property
    def holders(self) -> Rows:
        return np.unique(self.run.split.client[self.rows])

    @property
    def situation(self) -> Situation:
        return replace(
            situation_of(self.run, self.rows, self.start.gone), earlier=self.start.earlier
        )

    def before(self) -> State:
        if not self.start.request:
            return self.run.before()
        return self.run.learner.load(read_checkpoint(self.start.path))
