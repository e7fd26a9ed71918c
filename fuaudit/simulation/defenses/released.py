"""An unlearner with defenses on what it sends."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import InstanceOf

from fuaudit.models.architecture import Architecture
from fuaudit.models.state import State, only
from fuaudit.seeds import derive_secret, secret_generator
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.updates import BatchedRequests, TensorDefense
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.history import Level
from fuaudit.simulation.unlearners.base import Unlearner, Uploaded
from fuaudit.simulation.unlearners.deletion import Deletion


def released(
    architecture: Architecture,
    model: State,
    before: State,
    defenses: Sequence[Defense],
    secret: int,
) -> State:
    rng, sent = secret_generator(secret), only(model, architecture.trained_names)
    for defense in defenses:
        if isinstance(defense, TensorDefense):
            sent = defense.on(sent, before, rng)
    return model | sent


class Defended(Unlearner):
    """Defends a client's upload before the server sees it, or else the method's final model."""

    method: InstanceOf[Unlearner]
    defenses: list[InstanceOf[Defense]]
    secret: int = 0
    """Seeds the noise, since whoever could draw it again could take it out."""
    at_the_end: bool = False
    """Defend the final model even of an uploading method, as when its recovery training is done."""

    @property
    def label(self) -> str:
        return f"{self.method.label} with {' and '.join(map(str, self.defenses))}"

    @property
    def history_level(self) -> Level:
        return self.method.history_level

    def epochs(self, federation: Federation) -> float:
        return self.method.epochs(federation)

    def program(self, deletion: Deletion) -> Program[State]:
        return self.unlearn(deletion)

    def unlearn(self, deletion: Deletion) -> Program[State]:
        secret, before = derive_secret(self.secret, deletion.seed, "defense"), deletion._before
        if extra := sum(d.n for d in self.defenses if isinstance(d, BatchedRequests)):
            kept = secret_generator(secret, "batch").permutation(deletion._kept.rows)
            batched = kept[: min(extra, len(kept) // 2)]
            deletion = replace(deletion, _forget=np.union1d(deletion._forget, batched))

        def guard(model: State) -> State:
            return released(deletion.engine.architecture, model, before, self.defenses, secret)

        if isinstance(self.method, Uploaded) and not self.at_the_end:
            return (yield from self.method.program(replace(deletion, guard=guard)))
        return guard((yield from self.method.program(deletion)))


def defended(
    method: Unlearner, defenses: Sequence[Defense], secret: int = 0, at_the_end: bool = False
) -> Unlearner:
    on_release = [defense for defense in defenses if defense.stage == "release"]
    if not on_release:
        return method
    return Defended(method=method, defenses=on_release, secret=secret, at_the_end=at_the_end)
