"""Playing both sides: a server that may plant a trap, and a client that answers with an update."""

from dataclasses import dataclass, replace

from fuaudit.data.records import Records
from fuaudit.engine.task import Recipe
from fuaudit.errors import pick
from fuaudit.reconstruction.recovery import Target
from fuaudit.reconstruction.traps import TRAPS, Trapper
from fuaudit.reconstruction.update import Update, gradient_on, local_training
from fuaudit.seeds import derive

PEELED_PER_UNIT = 3
"""Peeling can afford fuller cells than reading single rows can, and so misses fewer records."""


@dataclass(frozen=True)
class Client:
    batch: Records
    recipe: Recipe | None = None
    """How it trains. Without one, it sends one gradient."""

    def update(self, target: Target, seed: int) -> Update:
        model = target.architecture, target.state
        if self.recipe:
            return local_training(*model, self.batch, self.recipe, derive(seed, "client"))
        return gradient_on(*model, self.batch, derive(seed, "client"))


def strongest_trap(target: Target, trains_locally: bool) -> str:
    """Bins stay apart only while their units keep the same weights and the errors can be redone."""
    kinds = [type(layer).__name__ for layer in target.architecture.template.modules()]
    return (
        "tilted"
        if trains_locally or any("Dropout" in k or "BatchNorm" in k for k in kinds)
        else "bins"
    )


def trapped(target: Target, trap: str, records: int, peels: bool, seed: int) -> Target:
    trapper = Trapper(
        target.architecture, target.state, target.shadow, records, derive(seed, "trap")
    )
    if trap in ("quantile", "tilted") and peels:
        return replace(target, state=getattr(trapper, trap)(PEELED_PER_UNIT))
    return replace(target, state=pick(TRAPS, trap, "trap")(trapper))
