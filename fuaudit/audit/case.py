"""Everything that one audit is about, wherever the pair came from."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from fuaudit.arrays import Rows
from fuaudit.audit.result import Check
from fuaudit.models.state import State
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.outputs import OutputDefense
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.history import History
from fuaudit.simulation.unlearners.base import Unlearner

ASSUMED_DELETION = 200
"""How many records are taken to be deleted, where the forget set is not known."""


@dataclass(frozen=True)
class Case:
    """Rows are those of the learner's records."""

    learner: Learner
    before: State
    after: State
    forget: Rows
    holdout: Rows
    """Unseen records, which no shadow trains on."""
    shadow: Rows
    """Unseen records for shadows to train on."""
    kind: Rows
    """For each record, as in `Request.kind`."""
    federation: Federation
    """How the before model was trained, the forget set included."""
    unlearners: list[Unlearner]
    """The methods that shadow pairs imitate, in turn."""
    row_in_file: Rows
    exact_references: bool
    """Whether the retained records and the recipe are the true ones."""
    stand_ins: Rows = field(default_factory=lambda: np.arange(0))
    """Where the retained records are unknown: those that each shadow draws its own from."""
    people: Rows | None = None
    """For each record, whose it is, where one person may have several."""
    history: History | None = None
    suspects_are: Literal["forget", "candidate", "placeholder"] = "forget"
    """Without the forgotten records, `forget` holds candidates to rank, or placeholders."""
    rivals: list[list[Unlearner]] = field(default_factory=list)
    """Alternatives to `unlearners`, each as long, which every shadow tries, to be audited apart."""
    defenses: list[Defense] = field(default_factory=list)
    """Of those on outputs, the first is judged. Shadows are scored under all of them."""
    is_local: bool = False
    """A client's own audit, whose shadows have too little data to resemble the before model."""
    knows_clients: bool = False
    is_inferred: bool = False
    """Whether the architecture was told from the weights and the data alone."""
    kept_under_masks: int = 0
    """How many of the before model's weights the after file holds, though it does not use them."""
    brought_back: Check | None = None
    """What is known of the records of other requests, where there are any."""
    assumptions: list[str] = field(default_factory=list)

    @property
    def engine(self) -> Engine:
        return self.learner.network

    @cached_property
    def columns(self) -> Rows:
        """The inputs that are deleted, where the departing clients own columns and not records."""
        return self.learner.inputs_owned_by(np.unique(self.holder[self.forget]))

    @property
    def forget_is_known(self) -> bool:
        return self.suspects_are == "forget"

    @property
    def lacks_retained(self) -> bool:
        """Whether the user could still give them. A client cannot."""
        return len(self.stand_ins) > 0 and not self.is_local

    @property
    def output_defenses(self) -> list[OutputDefense]:
        return [own for own in self.defenses if isinstance(own, OutputDefense)]

    @cached_property
    def groups(self) -> Rows:
        """Records are independent only across groups: a person's, or copies of one record."""
        if self.people is not None:
            return self.people
        return np.unique(self.learner.records.fingerprints, return_inverse=True)[1]

    @cached_property
    def copies_retained(self) -> int:
        prints = self.learner.records.fingerprints
        copies = np.isin(prints[self.forget], prints[self.known_retained])
        return int(copies.sum()) * self.forget_is_known

    @cached_property
    def known_retained(self) -> Rows:
        return np.setdiff1d(self.retained, self.stand_ins)

    @cached_property
    def holder(self) -> Rows:
        """Each training record's client."""
        holder = np.full(len(self.labels), -1)
        for client, rows in self.federation.clients.items():
            holder[rows] = client
        return holder

    @cached_property
    def labels(self) -> Rows:
        return self.learner.records.y.cpu().numpy()

    @cached_property
    def strata(self) -> Rows:
        """Records are compared only within a stratum: one class and one kind."""
        joint = self.kind * (self.labels.max() + 1) + self.labels
        return np.unique(joint, return_inverse=True)[1]

    @cached_property
    def retained(self) -> Rows:
        return self.federation.without(self.forget).rows

    @cached_property
    def deleted_classes(self) -> Rows:
        """The classes of which no record is retained."""
        return np.setdiff1d(self.labels[self.forget], self.labels[self.retained])
