"""Playing both sides: a server that may plant a trap, and a client that answers with an update."""

from dataclasses import dataclass, replace

import torch

from fuaudit.data.records import Records
from fuaudit.engine.task import Recipe
from fuaudit.errors import pick
from fuaudit.reconstruction.layer import has_plain_errors
from fuaudit.reconstruction.recovery import Target, recover
from fuaudit.reconstruction.scoring import score
from fuaudit.reconstruction.traps import TRAPS, Trapper
from fuaudit.reconstruction.update import Update, gradient_on, local_training
from fuaudit.seeds import derive, generator

SCALES = 1, 3, 10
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
    return (
        "bins"
        if has_plain_errors(target.architecture.template) and not trains_locally
        else "quantile"
    )


def trapped(
    target: Target, trap: str, records: int, recipe: Recipe | None, peels: bool, seed: int
) -> Target:
    """For a client with that many records, which trains by `recipe` or sends one gradient."""
    trapper = Trapper(
        target.architecture, target.state, target.shadow, records, derive(seed, "trap")
    )
    if trap == "quantile" and peels:
        state = trapper.quantile(PEELED_PER_UNIT)
    else:
        state = pick(TRAPS, trap, "trap")(trapper)
    if not recipe or trap == "bins":
        return replace(target, state=state)

    # Large weights drift less as the client trains, but round more of its steps away.
    x = target.shadow[:records]
    labels = generator(seed, "rehearsal").integers(trapper.first.classes, size=len(x))
    rehearsal = Client(Records(x, torch.as_tensor(labels, device=x.device)), recipe)

    def rebuilt(own: Target) -> int:
        found = recover(
            own, rehearsal.update(own, seed), records, seed, "best" if peels else "rows"
        )
        scored = score(found, x, target.shadow[records:])
        return int(2 * scored.close.sum() + scored.isolated.sum())

    scaled = ({name: scale * state[name] for name in trapper.first.names} for scale in SCALES)
    return max((replace(target, state=state | own) for own in scaled), key=rebuilt)
