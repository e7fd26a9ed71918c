"""Whether a method can serve a request, and if not, why and which others can."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from fuaudit.data.requests import Scope
from fuaudit.errors import InputError, some
from fuaudit.simulation.engine.engine import Engine, engine_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.families.party_forest import PartyForest
from fuaudit.simulation.federated.fedavg import Federation, Scheme
from fuaudit.simulation.federated.history import Level
from fuaudit.simulation.unlearners import UNLEARNERS
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Need

LEVELS = get_args(Level)


@dataclass(frozen=True)
class Situation:
    learner: Learner
    federation: Federation
    scopes: set[Scope]
    """What the request amounts to."""
    history: Level = "updates"
    is_purged: bool = False
    scopes_so_far: set[Scope] | None = None
    """What it amounts to together with the earlier requests that it follows."""
    earlier: Sequence[str] = ()
    """Their methods."""
    is_erased: bool = False
    """Whether some of the request's records are no longer in the data."""
    can_replay: bool = True
    """Whether their holders' training can be run again just as it was."""

    def obstacle(self, method: Unlearner) -> str | None:
        """Worded to follow the method's name."""
        edits, scheme = Need.BEFORE in method.needs, self.federation.scheme.name
        is_network, reads_history = method.family == Engine.family, method.history_level != "none"
        if method.family not in (None, self.learner.family):
            wanted = "a neural network" if is_network else f"--model {method.family}"
            return f"is for {wanted}, not {self.learner.name}"
        if Scope.CLIENT not in self.scopes and isinstance(self.learner, PartyForest):
            return "can only remove a whole client, since clients own columns here"
        if not method.scopes & (self.scopes if edits else self.scopes_so_far or self.scopes):
            return f"can only remove a whole {' or '.join(sorted(method.scopes))}"
        if method.scheme not in (None, scheme):
            return f"needs a model made by `train --scheme {method.scheme}`"
        if self.is_erased and (edits or Need.FORGOTTEN in method.needs):
            return "edits a model that holds the records, and some were erased from the data"
        if self.is_purged and (reads_history or {Need.CLUSTERS, Need.OWN_STATE} & method.needs):
            return "needs the history, which was purged"
        if reads_history:
            if scheme != Scheme.name:
                return f"needs the history of plain FedAvg, not of {scheme}"
            if LEVELS.index(method.history_level) > LEVELS.index(self.history):
                return f"needs a run made by `train --history {method.history_level}`"
            if self.federation.update_noise and Need.LOCAL in method.needs:
                return "replays training, which cannot give the noisy updates that were sent"
            if not self.can_replay and Need.LOCAL in method.needs:
                return "replays training, whose records or noise can no longer be had"
            kinds = [UNLEARNERS[name] for name in self.earlier if name in UNLEARNERS]
            if edits and any(Need.BEFORE not in kind.needs for kind in kinds):
                return "edits by the history, which does not describe a model that was rebuilt"
        if clash := next((name for name in self.earlier if not method.can_follow(name)), None):
            return f"cannot follow on from {clash}"
        return method.obstacle(engine_of(self.learner), self.federation) if is_network else None

    def require(self, method: Unlearner) -> None:
        if obstacle := self.obstacle(method):
            serving = [name for name, kind in UNLEARNERS.items() if not self.obstacle(kind())]
            others = f" Here you can use {some(serving, 40)}." if serving else " Check --forget."
            raise InputError(f"{method.label} {obstacle}.{others}")
