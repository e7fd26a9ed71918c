"""What an unlearner is given, and what it declares."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import ClassVar

from fuaudit.arrays import Rows
from fuaudit.data.requests import Scope
from fuaudit.engine.engine import Engine
from fuaudit.engine.task import Program
from fuaudit.federated.fedavg import Federation, fedavg
from fuaudit.federated.history import History
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.seeds import derive


class Need(StrEnum):
    BEFORE = "before model"
    RETAINED = "retained data"
    FORGOTTEN = "forgotten data"
    HISTORY = "history"


@dataclass(frozen=True)
class Deletion:
    """One model's deletion. A method can reach only what it declares in `needs`."""

    engine: Engine
    seed: int
    _needs: frozenset[Need]
    _federation: Federation
    _forget: Rows
    _before: State
    _history: History

    def _allow(self, need: Need) -> None:
        if need not in self._needs:
            raise RuntimeError(f"The unlearner uses the {need} without declaring that need.")

    @property
    def before(self) -> State:
        self._allow(Need.BEFORE)
        return self._before

    @property
    def history(self) -> History:
        self._allow(Need.HISTORY)
        return self._history

    @cached_property
    def retained(self) -> Federation:
        """The original federation, with its seed, less the forgotten records."""
        self._allow(Need.RETAINED)
        return self._federation.without(self._forget)

    @cached_property
    def forgotten(self) -> Mapping[int, Rows]:
        """The rows to forget, by the client that holds them."""
        self._allow(Need.FORGOTTEN)
        kept = self._federation.without(self._forget).rows
        return self._federation.without(kept).clients

    def heal(self, model: State, rounds: int) -> Program[State]:
        """Further rounds on the retained data."""
        return fedavg(
            replace(self.retained.continued(rounds), seed=derive(self.seed, "heal")), model
        )


class Unlearner(Options):
    """A method, written for one model. Its fields are its `--set` settings."""

    name: ClassVar[str]
    summary: ClassVar[str]
    actor: ClassVar[str]
    needs: ClassVar[frozenset[Need]]
    scopes: ClassVar[frozenset[Scope]] = frozenset(Scope)

    @abstractmethod
    def unlearn(self, deletion: Deletion) -> Program[State]: ...

    @abstractmethod
    def epochs(self, federation: Federation) -> float:
        """About how many passes over the retained data it makes, for the time left."""

    def program(
        self,
        engine: Engine,
        federation: Federation,
        forget: Rows,
        before: State,
        history: History,
        seed: int,
    ) -> Program[State]:
        return self.unlearn(Deletion(engine, seed, self.needs, federation, forget, before, history))
