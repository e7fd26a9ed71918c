"""Playing both sides: a server that may plant a trap, and a client that sends an update."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import torch

from fuaudit.data.records import Records
from fuaudit.errors import pick
from fuaudit.models.state import State, added, mean_of
from fuaudit.reconstruction.layer import FirstLayer, has_plain_errors, loaded
from fuaudit.reconstruction.recovery import Target, recover
from fuaudit.reconstruction.scoring import score
from fuaudit.reconstruction.traps import TRAPS, Trapper
from fuaudit.reconstruction.update import Update, gradient_on, local_training
from fuaudit.seeds import derive, generator
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.updates import Aggregation, LargerBatch, TensorDefense
from fuaudit.simulation.engine.task import Recipe

SCALES = 1, 3, 10
PEELED_PER_UNIT = 3
"""Peeling can afford fuller cells than reading single rows can, and so misses fewer records."""


@dataclass(frozen=True)
class Client:
    """How an update is made. The server knows all of it."""

    recipe: Recipe | None = None
    """Without one, the client sends one gradient."""
    defenses: Sequence[Defense] = ()

    @property
    def clients(self) -> int:
        return prod(d.clients for d in self.defenses if isinstance(d, Aggregation))

    @property
    def multiple(self) -> int:
        """By how much the defenses multiply the records behind one update."""
        return self.clients * prod(d.times for d in self.defenses if isinstance(d, LargerBatch))

    @property
    def blurs(self) -> list[TensorDefense]:
        return [defense for defense in self.defenses if isinstance(defense, TensorDefense)]

    def update(self, target: Target, records: Records, seed: int) -> Update:
        model, sent = (target.architecture, target.state), []
        parts = records.x.tensor_split(self.clients), records.y.tensor_split(self.clients)
        for client, batch in enumerate(map(Records, *parts)):
            client_seed = derive(seed, "client", client)
            if self.recipe:
                plain = local_training(*model, batch, self.recipe, client_seed)
            else:
                plain = gradient_on(*model, batch, client_seed)
            change, rng = plain.change, generator(client_seed, "noise")
            for defense in self.blurs:
                change = defense.on(change, None, rng)
            sent.append(replace(plain, change=change))
        if len(sent) == 1:
            return sent[0]
        change = mean_of([update.change for update in sent], [1] * len(sent))
        return Update(change, added(target.state, change, -1) if self.recipe else None)


def trapped(target: Target, trap: str, records: int, peels: bool, seed: int) -> Target:
    seed = derive(seed, "trap")
    trapper = Trapper(target.architecture, target.state, target.shadow, records, seed)
    if trap == "quantile" and peels:
        return replace(target, state=trapper.quantile(PEELED_PER_UNIT))
    return replace(target, state=pick(TRAPS, trap, "trap")(trapper))


@dataclass(frozen=True)
class Plan:
    target: Target
    trap: str | None
    probe: str


def best_plan(
    target: Target, client: Client, records: int, traps: Sequence[str | None], probe: str, seed: int
) -> Plan:
    """The trap and probe that rebuild most of the server's own records, under the defenses."""
    plans = list(_plans(target, client, records, traps, probe, seed))
    if len(plans) == 1 or len(target.shadow) < 2 * client.clients + 2:
        return plans[0]
    x = target.shadow[: min(records, len(target.shadow) // 2)]
    with torch.no_grad():
        classes = loaded(target.architecture, target.state)(x[:2]).shape[1]
    labels = generator(seed, "rehearsal").integers(classes, size=len(x))
    batch = Records(x, torch.as_tensor(labels, device=x.device))

    def rebuilt(plan: Plan) -> int:
        update = client.update(plan.target, batch, seed)
        found = recover(plan.target, update, len(x), seed, plan.probe)
        scored = score(found, x, target.shadow[len(x) :])
        return int(2 * scored.close.sum() + scored.isolated.sum())

    return max(plans, key=rebuilt)


def usual_traps(target: Target, client: Client) -> list[str]:
    """Bins need a single gradient, from a model with no dropout or BatchNorm."""
    is_plain = has_plain_errors(target.architecture.template) and not client.recipe
    return ["bins"] * is_plain + ["quantile"] * (not is_plain or bool(client.blurs))


def _plans(
    target: Target, client: Client, records: int, traps: Sequence[str | None], probe: str, seed: int
) -> Iterator[Plan]:
    # A blurred update cannot be peeled, but its single rows may still be plain to see.
    for tried in [probe, "rows"] if client.blurs and probe == "best" else [probe]:
        for trap in traps:
            sent = trapped(target, trap, records, tried != "rows", seed) if trap else target
            yield Plan(sent, trap, tried)
            # Large weights drift less as the client trains, but round more of its steps away.
            for scale in SCALES[1:] if trap in ("quantile", "mirrored") and client.recipe else ():
                names = FirstLayer(sent.architecture, sent.state, sent.shadow).names
                scaled: State = {name: scale * sent.state[name] for name in names}
                yield Plan(replace(sent, state=sent.state | scaled), trap, tried)
