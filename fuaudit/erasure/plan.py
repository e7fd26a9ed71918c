"""One request to a run or a recording, and how it keeps the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fuaudit.arguments import Arguments
from fuaudit.arrays import Rows
from fuaudit.data.requests import Request
from fuaudit.erasure.saving import Origin, check_destination
from fuaudit.errors import InputError, inputs_read, some
from fuaudit.files import PathLike
from fuaudit.runs.folder import AFTER, BEFORE
from fuaudit.runs.ledger import Entry, Ledger, holds_model
from fuaudit.runs.run import Run
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.unlearners import UNLEARNERS
from fuaudit.simulation.unlearners.base import Unlearner, Uploaded

EXPERIMENT = "experiment.safetensors"


@dataclass(frozen=True)
class Erasure:
    request: Request
    """As it was asked."""
    whole: Request
    """All that the new model is to be without."""
    start: Path
    """The model that it starts from."""
    gone: Rows = field(default_factory=lambda: np.arange(0))
    """The rows that earlier requests took out of that model."""
    earlier: list[str] = field(default_factory=list)
    """Their methods."""
    is_experiment: bool = False
    start_sha256: str | None = None

    @property
    def rows(self) -> Rows:
        return np.setdiff1d(self.whole.rows, self.gone)

    @property
    def usual_name(self) -> str:
        if self.is_experiment:
            return EXPERIMENT
        return f"after-{len(self.earlier) + 1}.safetensors" if self.earlier else AFTER

    def origin(
        self, method: Unlearner, defenses: Sequence[Defense] = (), run: Run | None = None
    ) -> Origin:
        history = self.earlier, self.start_sha256
        return Origin(self.whole, method, defenses, run, self.is_experiment, *history)


@dataclass(frozen=True)
class Order:
    """What `unlearn` was asked to do."""

    method: Unlearner
    arguments: Arguments
    continues: bool = False
    is_experiment: bool = False
    out: PathLike | None = None
    upload: PathLike | None = None

    def destinations(self, ledger: Ledger, erasure: Erasure) -> tuple[Path, Path | None]:
        """Of the after model and the upload."""
        inputs_read().add(erasure.start)
        path = Path(self.out) if self.out else ledger.run / erasure.usual_name
        check_destination("--out", path, ledger.run, self.arguments.force)
        if not self.upload:
            return path, None
        if not isinstance(self.method, Uploaded):
            sending = [name for name, kind in UNLEARNERS.items() if issubclass(kind, Uploaded)]
            raise InputError(
                f"--upload: {self.method.label} has none. These do: {some(sending, 40)}."
            )
        if (sent := Path(self.upload)).resolve() == path.resolve():
            raise InputError(f"{sent}: is the after model's name too. Use another --upload.")
        # An upload with no after model behind it is from a command that was cut short.
        is_orphan = any(last.is_upload and holds_model(sent, last) for last in ledger.entries[-1:])
        check_destination("--upload", sent, ledger.run, self.arguments.force or is_orphan)
        return path, sent


def plan_erasure(ledger: Ledger, request: Request, order: Order) -> Erasure:
    deleted, is_experiment = ledger.deleted, order.is_experiment
    if not order.continues:
        if deleted and not ledger.is_kept_by(request) and not is_experiment:
            raise InputError(
                "This would bring back what earlier requests removed "
                f"({_named(deleted, request)}). "
                "To remove these records too, add --continue. To try them by themselves, add "
                "--experiment."
            )
        return Erasure(request, request, ledger.run / BEFORE, is_experiment=is_experiment)
    if not deleted:
        raise InputError(
            f"{ledger.run}: has no after model to follow on from. Leave out --continue."
        )
    whole, last = request.after(deleted), _start_of(ledger, request)
    if not (path := ledger.file_of(last)):
        raise InputError(
            f"{ledger.run / last.file}: is missing, or no longer the model to follow on from. "
            "Restore it, or make it again with `fuaudit unlearn --method retrain --force`."
        )
    methods = [*last.earlier, last.method]
    return Erasure(request, whole, path, last.request.rows, methods, is_experiment, last.sha256)


def _start_of(ledger: Ledger, request: Request) -> Entry:
    """The last after model. To serve the last request again, the one that it started from."""
    last = ledger.served[-1]
    if not np.isin(request.rows, last.rows).all():
        return last
    following = [entry for entry in ledger.served if entry.start and entry.rows == last.rows]
    start = ledger.start_of(following[-1]) if following else None
    if start and not np.isin(request.rows, start.rows).all():
        return start
    raise InputError(
        f"--continue: needs a --forget that names records still in the model, and {last.file} is "
        "without these already."
    )


def _named(deleted: Request, request: Request) -> str:
    return some([term for term in deleted.terms if term not in request.terms] or deleted.terms, 3)
