"""What an unlearner declares, and the shapes that several methods share."""

from abc import abstractmethod
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import NonNegativeInt

from fuaudit.arrays import Mask
from fuaudit.data.dataset import Dataset
from fuaudit.data.requests import Scope
from fuaudit.models.state import State, mean_of
from fuaudit.schema import Options
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program, at_once, together
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.history import Level
from fuaudit.simulation.unlearners.deletion import Deletion, Need

Kind = TypeVar("Kind", bound=Learner)


class Unlearner(Options):
    """A method, written for one model. Its fields are its `--set` settings."""

    name: ClassVar[str]
    summary: ClassVar[str]
    actor: ClassVar[str]
    needs: ClassVar[frozenset[Need]]
    scopes: ClassVar[frozenset[Scope]] = frozenset(Scope)
    scheme: ClassVar[str | None] = None
    """The `--scheme` that the model must be trained with, if any."""
    family: ClassVar[str | None] = Engine.family
    """The models that it is for. None is any."""
    is_exact: ClassVar[bool] = False
    """Whether nothing that was trained on the records goes into its result."""
    counts_rounds: ClassVar[bool] = True
    """Whether it reports all its rounds to the deletion's tally, so that 0 really means none."""

    @abstractmethod
    def unlearn(self, deletion: Deletion) -> Program[State]: ...

    def epochs(self, federation: Federation) -> float:
        """About how many passes over the retained data it makes, for the progress bar."""
        return 0

    def obstacle(self, engine: Engine, federation: Federation) -> str | None:
        """Why it cannot serve this model, worded to follow its name."""
        return None

    def can_follow(self, earlier: str) -> bool:
        """Whether it can go on from a model that the method `earlier` made."""
        return True

    def private_training(self, retained: Federation) -> list[Federation] | None:
        """What it trains under the run's differential privacy, if it reads no record otherwise."""
        return None if self.needs & {Need.RETAINED, Need.FORGOTTEN} or retained.privacy else []

    def selects(self, data: Dataset) -> Mask | None:
        """The records to forget, for a method whose settings can name them."""
        return None

    @property
    def label(self) -> str:
        """What `--method` calls it."""
        return self.name

    @property
    def history_level(self) -> Level:
        if Need.UPDATES in self.needs:
            return "updates"
        return "globals" if Need.GLOBALS in self.needs else "none"

    def settings(self) -> dict[str, Any]:
        """Its settings, without those that can hold whole files and so could name people."""
        hidden = {name for name, field in type(self).model_fields.items() if not field.repr}
        return self.model_dump(by_alias=True, exclude=hidden)

    def program(self, deletion: Deletion) -> Program[State]:
        return self.unlearn(deletion.limited_to(self.needs))


class ForFamily(Unlearner, Generic[Kind]):
    """For a family that trains in its own way, and so has no tasks for the engine."""

    @abstractmethod
    def apply(self, family: Kind, deletion: Deletion, /) -> State: ...

    def unlearn(self, deletion: Deletion) -> Program[State]:
        return at_once(self.apply(cast(Kind, deletion.learner), deletion))

    def can_follow(self, earlier: str) -> bool:
        """The clients' stored state describes the run's first model. A method that rebuilds from
        it also drops earlier requests' records, but one that edits the before model does not."""
        return Need.BEFORE not in self.needs


class WithRecovery(Unlearner):
    """An edit of the model, then recovery training: `heal_rounds` rounds on the retained data."""

    heal_rounds: NonNegativeInt = 1

    @abstractmethod
    def edit(self, deletion: Deletion) -> Program[State]: ...

    def unlearn(self, deletion: Deletion) -> Program[State]:
        return (yield from deletion.recover((yield from self.edit(deletion)), self.heal_rounds))

    def epochs(self, federation: Federation) -> float:
        return federation.continued(self.heal_rounds).epochs


class Uploaded(WithRecovery):
    """The records' holders make the edit, so the server sees it before recovery training."""

    actor: ClassVar[str] = "target"
    strength: ClassVar[str | None] = None
    """For a method that a client can run alone: the setting that makes it forget more."""

    def unlearn(self, deletion: Deletion) -> Program[State]:
        upload = deletion.tally.upload = deletion.guard((yield from self.edit(deletion)))
        deletion.tally.exchanged(upload, len(deletion.holders))
        return (yield from deletion.recover(self.received(deletion, upload), self.heal_rounds))

    def received(self, deletion: Deletion, upload: State) -> State:
        """The server's model after it receives the upload."""
        return upload

    def harder(self, factor: float) -> "Uploaded":
        return self.under({str(self.strength): factor * getattr(self, str(self.strength))})

    def until_upload(self) -> "Uploaded":
        return self.model_copy(update={"heal_rounds": 0})


class Averaged(Uploaded):
    """Each holder edits the before model alone, and the server averages what they send."""

    @abstractmethod
    def edit_by(self, deletion: Deletion, holder: int) -> Program[State]: ...

    def edit(self, deletion: Deletion) -> Program[State]:
        sent = yield from together([self.edit_by(deletion, holder) for holder in deletion.holders])
        return mean_of(sent, [len(rows) for rows in deletion.forgotten.values()])
