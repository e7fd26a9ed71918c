"""What an unlearner is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from fuaudit.arrays import Rows
from fuaudit.models.state import State, size_in_bytes
from fuaudit.seeds import derive
from fuaudit.simulation.engine.engine import Engine, engine_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program, Recipe
from fuaudit.simulation.federated.fedavg import Federation, fedavg
from fuaudit.simulation.federated.history import History, Round


class Need(StrEnum):
    BEFORE = "before model"
    RETAINED = "retained data"
    FORGOTTEN = "forgotten data"
    LOCAL = "the holder's other data"
    SPARE = "the holder's held-back data"
    SERVER = "server data"
    GLOBALS = "global models"
    UPDATES = "client updates"
    CLUSTERS = "cluster models"
    OWN_STATE = "what the clients kept of the training"


@dataclass
class Tally:
    """What a deletion exchanged."""

    watch: Callable[[State], None] = lambda model: None
    """Is shown the model after each round."""
    rounds: int = 0
    bytes_sent: int = 0
    upload: State | None = None
    """What the departing side sent, before any recovery training."""

    def exchanged(self, model: State, clients: int) -> None:
        """Each of them got a model and sent one back."""
        self.bytes_sent += 2 * clients * size_in_bytes(model)

    def count_round(self, model: State, clients: int) -> None:
        self.exchanged(model, clients)
        self.rounds += 1
        self.watch(model)

    def append(self, latest: Round) -> None:
        if latest.clients:
            self.count_round(latest.model, len(latest.clients))


@dataclass(frozen=True)
class Deletion:
    """One model's deletion. A method can reach only what it declares in `needs`."""

    learner: Learner
    _federation: Federation
    _forget: Rows
    _before: State
    _history: History
    seed: int
    gone: Rows = field(default_factory=lambda: np.arange(0))
    """Rows that earlier requests removed from the before model."""
    tally: Tally = field(default_factory=Tally)
    secret: int = 0
    """For noise that protects. Two trainings with the same noise would cancel it."""
    guard: Callable[[State], State] = lambda upload: upload
    """Defends an upload."""
    _needs: frozenset[Need] = frozenset()

    @property
    def engine(self) -> Engine:
        return engine_of(self.learner)

    def limited_to(self, needs: frozenset[Need]) -> "Deletion":
        if Need.BEFORE in needs:
            return replace(self, _needs=needs)
        # A model that is rebuilt has to shed the earlier requests' records as well.
        return replace(
            self, _needs=needs, _forget=np.union1d(self._forget, self.gone), gone=self.gone[:0]
        )

    def _allow(self, *needs: Need) -> None:
        if self._needs.isdisjoint(needs):
            raise RuntimeError(f"The unlearner uses the {needs[0]} without declaring that need.")

    @property
    def before(self) -> State:
        self._allow(Need.BEFORE)
        return self._before

    @property
    def history(self) -> History:
        self._allow(Need.GLOBALS, Need.UPDATES, Need.CLUSTERS, Need.OWN_STATE)
        return self._history

    @property
    def server(self) -> Rows:
        self._allow(Need.SERVER)
        return self._federation.server

    @property
    def recipe(self) -> Recipe:
        return self._federation.recipe

    @cached_property
    def _kept(self) -> Federation:
        kept = self._federation.without(np.concatenate([self._forget, self.gone]))
        return kept.with_new_noise(self.secret)

    @property
    def retained(self) -> Federation:
        """The original federation, with its seed, less the forgotten records."""
        self._allow(Need.RETAINED)
        return self._kept

    @cached_property
    def _forgotten(self) -> Mapping[int, Rows]:
        return self._federation.without(np.setdiff1d(self._federation.rows, self._forget)).clients

    @property
    def holders(self) -> list[int]:
        """The clients that hold records to forget."""
        return list(self._forgotten)

    @property
    def staying(self) -> set[int]:
        return set(self._kept.clients)

    @property
    def forgotten(self) -> Mapping[int, Rows]:
        """The rows to forget, by the client that holds them."""
        self._allow(Need.FORGOTTEN)
        return self._forgotten

    @property
    def forgotten_rows(self) -> Rows:
        return np.concatenate([*self.forgotten.values()])

    def local(self, holder: int) -> Rows:
        """The rows that a holder keeps."""
        self._allow(Need.LOCAL)
        return self._kept.clients.get(holder, self._forget[:0])

    def spare(self, holder: int) -> Rows:
        """Rows of the holder's that the model never saw."""
        self._allow(Need.SPARE)
        return np.setdiff1d(self._federation.spare.get(holder, self._forget[:0]), self._forget)

    @property
    def as_trained(self) -> Federation:
        """The holders with all that they trained on, to replay their rounds."""
        self._allow(Need.FORGOTTEN)
        self._allow(Need.LOCAL)
        clients = {holder: self._federation.clients[holder] for holder in self.holders}
        return replace(self._federation, clients=clients)

    def recovery(self, rounds: int) -> Federation:
        """Every client joins, or a lone round could go unattended."""
        return replace(
            self.retained.continued(rounds), participation=1, seed=derive(self.seed, "heal")
        )

    def recover(self, model: State, rounds: int) -> Program[State]:
        """Further rounds on the retained data."""
        return fedavg(self.recovery(rounds), model, self.tally)
