"""The options of `reconstruct`, and which of them go together."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from fuaudit.api.saving import check_destination
from fuaudit.errors import InputError, pick, some
from fuaudit.reconstruction.recovery import PROBES
from fuaudit.reconstruction.traps import TRAPS
from fuaudit.schema import Options, Rate
from fuaudit.simulation.engine.task import Recipe


class ProbeOptions(Options):
    mode: Literal["passive", "trap"] | None = None
    trap: str | None = None
    probe: str = "best"
    batch_size: PositiveInt | None = Field(default=None, le=20_000)
    epochs: PositiveInt | None = Field(default=None, le=1000)
    local_batch_size: PositiveInt | None = None
    lr: Rate | None = None

    @property
    def recipe(self) -> Recipe | None:
        if not (self.epochs or self.local_batch_size or self.lr):
            return None
        return Recipe(
            lr=self.lr or 0.1, epochs=self.epochs or 1, batch_size=self.local_batch_size or 32
        )

    @property
    def plants(self) -> bool:
        return self.mode == "trap" or self.trap is not None

    def check(self, simulates: bool) -> None:
        pick(dict.fromkeys(PROBES), self.probe, "probe")
        pick(TRAPS, self.trap or "bins", "trap")
        own = sorted(self.given().keys() - {"probe", "batch_size"})
        if own and not simulates:
            options = some(f"--{name.replace('_', '-')}" for name in own)
            raise InputError(f"{options}: only for a simulated client. Leave that out.")
        if self.mode == "passive" and self.trap:
            raise InputError("--trap: contradicts --mode passive. Leave out one.")

    def check_saving(self, path: Path, force: bool) -> None:
        if not self.plants:
            raise InputError("--save-trap: needs --mode trap.")
        check_destination("--save-trap", path, path.parent, force)
