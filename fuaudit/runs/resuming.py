"""Training that an interruption does not undo."""

import shutil
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fuaudit.data.tensors import load_tensors, save_tensors
from fuaudit.files import delete, sha256, write_whole
from fuaudit.models.state import State, on_device
from fuaudit.runs.folder import BEFORE, UNFINISHED, history_files, leftovers
from fuaudit.runs.run import Run
from fuaudit.simulation.engine.keys import key_of
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Scheme, fedavg
from fuaudit.simulation.federated.history import Round


class _Reached(BaseModel):
    key: str
    rounds: int
    model_sha256: str
    history_sha256: list[str]
    secret: int


def was_written_by_training(folder: Path) -> bool:
    """Whether the before model there is that of a run which stopped just short of its manifest."""
    kept = map(sha256, (folder / UNFINISHED).glob("*.safetensors"))
    return (folder / BEFORE).exists() and sha256(folder / BEFORE) in kept


class Unfinished:
    """The last whole round of a run that is still training."""

    def __init__(self, run: Run) -> None:
        self.run, self.folder, self.rounds = run, run.folder / UNFINISHED, -1
        planned = run.manifest.model_dump(exclude={"secret", "history_sha256", "has_usual_request"})
        fingerprint = run.learner.fingerprint(run.federation.rows)
        self.key = key_of(planned, run.roster.data_sha256, fingerprint)
        self.model: State | None = None
        if reached := self._reached():
            self.rounds = reached.rounds
            self.model = on_device(load_tensors(self._path(self.rounds)), run.device)
            run.resume(reached.history_sha256, reached.secret)

    def _path(self, rounds: int) -> Path:
        # Two files alternate, so that the last model stays whole until the next one is recorded.
        return self.folder / f"model-{rounds % 2}.safetensors"

    def _reached(self) -> _Reached | None:
        try:
            reached = _Reached.model_validate_json((self.folder / "reached.json").read_bytes())
        except (OSError, ValidationError):
            return None
        files = {self.run.history.path(at): sha for at, sha in enumerate(reached.history_sha256)}
        files[self._path(reached.rounds)] = reached.model_sha256
        is_whole = all(path.exists() and sha256(path) == sha for path, sha in files.items())
        return reached if is_whole and reached.key == self.key else None

    def program(self) -> Program[State]:
        run = self.run
        if self.model is not None:
            model = {name: self.model[name] for name in run.engine.module.state_dict()}
            return fedavg(run.federation, model, self, first=self.rounds + 1)
        # What an earlier try left would outlive this run's own history.
        for path in history_files(run.folder):
            delete(path)
        is_plain = run.federation.scheme.name == Scheme.name
        return run.federation.trained(run.learner, self if is_plain else run.history)

    def append(self, latest: Round) -> None:
        self.run.history.append(latest)
        self.rounds += 1
        if self.rounds:
            save_tensors(self._path(self.rounds), latest.model)
            reached = _Reached(
                key=self.key,
                rounds=self.rounds,
                model_sha256=sha256(self._path(self.rounds)),
                history_sha256=self.run.history.hashes,
                secret=self.run.manifest.secret,
            )
            write_whole(self.folder / "reached.json", reached.model_dump_json())

    def finish(self, before: State) -> None:
        # Lets a rerun recognise the before model, if this run dies before it writes its manifest.
        save_tensors(self.folder / "trained.safetensors", before)
        self.run.finish(before)
        for path in leftovers(self.run.folder):
            delete(path)
        shutil.rmtree(self.folder, ignore_errors=True)
