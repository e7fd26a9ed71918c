"""Writing an after model, and recording how it came about."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuaudit.data.requests import Request
from fuaudit.data.tensors import serialise
from fuaudit.errors import InputError, inputs_read
from fuaudit.models.state import State
from fuaudit.runs.folder import BEFORE, HISTORY, PRIVATE
from fuaudit.runs.ledger import Entry, Ledger
from fuaudit.runs.run import Run
from fuaudit.settings_file import relative_to
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.federated.privacy import WEAK_NOISE, Guarantee, guarantee, unit_of
from fuaudit.simulation.unlearners.base import Unlearner


@dataclass(frozen=True)
class Origin:
    request: Request
    method: Unlearner
    defenses: Sequence[Defense] = ()
    run: Run | None = None
    """If fuaudit trained the before model."""
    is_experiment: bool = False
    earlier: Sequence[str] = ()
    """The methods of the requests that it follows."""
    start: str | None = None
    is_upload: bool = False

    @property
    def privacy(self) -> Guarantee | None:
        """An epsilon only where it still holds."""
        if not self.run or not (unit := unit_of(self.run.federation)):
            return None
        if self.run.manifest.has_weak_noise:
            return Guarantee(epsilon=None, unit=unit, statement=WEAK_NOISE)
        further = self.method.private_training(self.run.federation.without(self.request.rows))
        if further is None or self.earlier:
            cause = "follows other releases" if self.earlier else "reads data outside it"
            words = (
                "The run's differential privacy does not cover the after model, since "
                f"{self.method.label} {cause}."
            )
            return Guarantee(epsilon=None, unit=unit, statement=words)
        return guarantee(
            [self.run.federation, *further],
            "the before model and this after model together. Any further release adds to it",
        )


def save_after(ledger: Ledger, path: Path, model: State, origin: Origin) -> str:
    """Returns its hash."""
    content = serialise(model)
    digest = hashlib.sha256(content).hexdigest()
    request = origin.request
    entry = Entry(
        sha256=digest,
        method=origin.method.label,
        settings=origin.method.model_dump(by_alias=True, mode="json", fallback=repr),
        terms=request.terms,
        rows=request.rows.tolist(),
        kind=request.kind.tolist(),
        set_aside=request.set_aside.tolist(),
        file=relative_to(ledger.run)(str(path)),
        defenses=[*map(str, origin.defenses)],
        privacy=origin.privacy,
        earlier=[*origin.earlier],
        start=origin.start,
        is_upload=origin.is_upload,
        is_experiment=origin.is_experiment,
    )
    ledger.append(entry, content)
    return digest


def check_destination(option: str, path: Path, folder: Path, force: bool) -> None:
    parts = [(folder / name).resolve() for name in (BEFORE, HISTORY, PRIVATE)]
    if any(path.resolve().is_relative_to(part) for part in parts):
        raise InputError(
            f"{path}: is part of the run, which is never replaced. Use another {option}."
        )
    if path.resolve() in {read.resolve() for read in inputs_read()}:
        raise InputError(f"{path}: is one of the inputs. Use another {option}.")
    if path.suffix != ".safetensors":
        raise InputError(
            f"{path}: checkpoints are written as safetensors. End {option} in .safetensors."
        )
    if path.exists() and not force:
        raise InputError(
            f"{path}: exists. Use {option} for another name, or --force to replace it."
        )
