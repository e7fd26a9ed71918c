"""What a source gives an audit: two models, the sets of records, and a trainer if it has one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fuaudit.arrays import Rows, groups_without
from fuaudit.audit.context import Context
from fuaudit.data.records import Records
from fuaudit.models.protocols import Batch, Model
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.federated.history import History
from fuaudit.simulation.trainers import Trainer
from fuaudit.simulation.unlearners.base import Unlearner

ASSUMED_DELETION = 200
"""How many records are taken to be deleted, where the forget set is not known."""


@dataclass(frozen=True)
class RecordSets:
    """Which rows of `records` play which part."""

    records: Records
    clients: Mapping[int, Rows]
    """What the before model trained on, the forget set included."""
    forget: Rows
    holdout: Rows
    """Unseen records, which no shadow trains on."""
    shadow: Rows
    """Unseen records for shadows to train on."""
    kind: Rows
    """For each record, as in `Request.kind`."""
    row_in_file: Rows
    proxy: Rows = field(default_factory=lambda: np.arange(0))
    """Where the retained records are unknown, each shadow draws a proxy retain set from these."""
    people: Rows | None = None
    """For each record, whose it is, where one person may have several."""

    @cached_property
    def labels(self) -> Rows:
        return self.records.y.cpu().numpy()

    @cached_property
    def groups(self) -> Rows:
        """Records are independent only across groups: a person's, or copies of one record."""
        if self.people is not None:
            return self.people
        return np.unique(self.records.fingerprints, return_inverse=True)[1]

    @cached_property
    def strata(self) -> Rows:
        """Records are compared only within a stratum: one class and one kind."""
        joint = self.kind * (self.labels.max() + 1) + self.labels
        return np.unique(joint, return_inverse=True)[1]

    @cached_property
    def client_of(self) -> Rows:
        clients = np.full(len(self.labels), -1)
        for client, rows in self.clients.items():
            clients[rows] = client
        return clients

    @cached_property
    def retained_clients(self) -> dict[int, Rows]:
        return groups_without(self.clients, self.forget)

    @cached_property
    def retained(self) -> Rows:
        return np.concatenate([*self.retained_clients.values()])

    @cached_property
    def known_retained(self) -> Rows:
        return np.setdiff1d(self.retained, self.proxy)

    @cached_property
    def deleted_classes(self) -> Rows:
        """The classes of which no record is retained."""
        return np.setdiff1d(self.labels[self.forget], self.labels[self.retained])


@dataclass(frozen=True)
class Case:
    before: Model
    after: Model
    sets: RecordSets
    context: Context
    trainer: Trainer | None = None
    methods: list[Unlearner] = field(default_factory=list)
    """Those that shadow pairs imitate, in turn."""
    defenses: list[Defense] = field(default_factory=list)
    """Of those on outputs, the first is judged. Shadows are scored under all of them."""
    history: History | None = None
    """The clients' updates, where they were kept."""

    @cached_property
    def has_logits(self) -> bool:
        batch = Batch(self.sets.records, self.sets.shadow[:2])
        return self.before.score_records(batch).logits.size > 0

    def noting(self, *assumptions: str, **facts: Any) -> Self:
        """With more assumptions in its context, and with these of the context's fields."""
        facts["assumptions"] = [*self.context.assumptions, *assumptions]
        return replace(self, context=replace(self.context, **facts))
