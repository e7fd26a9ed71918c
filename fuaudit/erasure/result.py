"""The result of serving a request."""

from pathlib import Path
from typing import Any

from pydantic import Field

from fuaudit.audit.result import Accuracies, AuditResult
from fuaudit.runs.training import TrainResult
from fuaudit.schema import Versioned
from fuaudit.simulation.federated.privacy import Guarantee


class UnlearnResult(Versioned):
    method: str
    settings: dict[str, Any]
    before: Path
    """The model that it started from."""
    after: Path | None
    """None where the client's own audit did not pass."""
    upload: Path | None = None
    sha256: str | None
    defenses: list[str] = Field(default_factory=list)
    privacy: Guarantee | None = None
    attempts: list[AuditResult] = Field(default_factory=list)
    """The client's own audits, with `verify`. The last is the verdict."""
    forgotten: int
    columns: list[str] = Field(default_factory=list)
    """Those that went, where clients own columns and not records."""
    measure: str = "accuracy"
    holders: int
    """The clients that held them."""
    brought_back: int = 0
    """Records that the run has deleted, and this experiment does not."""
    is_experiment: bool = False
    never_trained: int = 0
    """Rows that the request listed, but that were not training rows."""
    accuracy: dict[str, Accuracies]
    seconds: float
    rounds: int = 0
    bytes_sent: int = 0
    history_remains: bool
    """Whether the run still has a history, which encodes the forgotten records."""
    trained: TrainResult | None = None
    """The run, if this call had to train it."""
    folder: Path = Field(exclude=True)
    request: list[str] = Field(exclude=True)
    is_recorded: bool = Field(default=False, exclude=True)

    @property
    def exit_code(self) -> int:
        return self.attempts[-1].exit_code if self.attempts else 0
