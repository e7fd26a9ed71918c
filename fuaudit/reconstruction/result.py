"""The result of `reconstruct`. Its JSON holds no record."""

from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field, InstanceOf

from fuaudit import __version__
from fuaudit.schema import Versioned

Threat = Literal["checkpoints", "honest-update", "planted-trap"]
THREATS: dict[Threat, str] = {
    "checkpoints": "Someone who holds the two checkpoints. Only this threat judges the unlearning.",
    "honest-update": "A server that reads a client's update. It says nothing of any unlearning.",
    "planted-trap": "A server that plants trap weights. It rates the model, not any unlearning.",
}


class ReconstructResult(Versioned):
    kind: Literal["reconstruct"] = "reconstruct"
    threat: Threat
    applicable: bool
    summary: str
    model: str
    probe: str | None = None
    trap: str | None = None
    defenses: list[str] = Field(default_factory=list)
    claimed: int | None = None
    records: int | None = None
    """The distinct true records. This and the next four need them to be known."""
    recall: float | None = None
    close: float | None = None
    isolated: float | None = None
    precision: float | None = None
    active: float | None = None
    """The share of the first dense layer's units that the update touched."""
    labels: dict[str, int] = Field(default_factory=dict)
    assumptions: list[str] = Field(default_factory=list)
    seconds: float = 0
    seed: int
    version: str = __version__
    x: InstanceOf[np.ndarray] | None = Field(default=None, exclude=True, repr=False)
    originals: InstanceOf[np.ndarray] | None = Field(default=None, exclude=True, repr=False)
    """For each claim, the true record that it was matched with, or NaN."""
    prototypes: dict[str, InstanceOf[np.ndarray]] = Field(
        default_factory=dict, exclude=True, repr=False
    )
    table: InstanceOf[pd.DataFrame] | None = Field(default=None, exclude=True, repr=False)
    """The claims as rows of the user's table."""
