"""Sharing records out among clients, and setting some aside for the audit."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd

from fuaudit.arrays import Array, Mask, Rows, by_group
from fuaudit.data.cells import identity, spelling
from fuaudit.data.dataset import Dataset
from fuaudit.errors import InputError
from fuaudit.seeds import generator

DEFAULT_CLIENTS = 10
MOST_CLIENTS = 10_000
FEWEST_SET_ASIDE = 20
DIRICHLET_DRAWS = 100


class Role(IntEnum):
    TRAIN = 0
    HOLDOUT = 1
    SHADOW = 2
    SERVER = 3
    ERASED = 4
    """Was set aside, and is no longer in the data."""


@dataclass(frozen=True)
class Split:
    """Each record's client and role. Every client has records of every role, drawn alike."""

    client: Rows
    role: Array
    names: list[str]
    """For a partition by a column, each client's value in it. Otherwise empty."""
    places: Rows | None = None
    """Each record's row in the data as it is now, or -1. None while it is unchanged."""

    @property
    def row_in_file(self) -> Rows:
        return np.arange(len(self.role)) if self.places is None else self.places

    @property
    def erased(self) -> Mask:
        """Records no longer in the data. Their rows hold filler values, which nothing may read."""
        return self.row_in_file < 0

    def rows(self, role: Role) -> Rows:
        return np.flatnonzero(self.role == role)

    def clients(self) -> dict[int, Rows]:
        """The training rows of each client that has any."""
        return by_group(self.rows(Role.TRAIN), self.client[self.role == Role.TRAIN])

    def request_for(self, client: int) -> str:
        return f"client:{(self.names and self.names[client]) or client}"


def split_data(
    data: Dataset, partition: str, clients: int | None, train_size: int, seed: int
) -> Split:
    spare = len(data) - train_size
    if spare < FEWEST_SET_ASIDE:
        raise InputError(
            f"{data.name}: training on {train_size:,} of its {len(data):,} records leaves too few "
            "for the audit's holdout and shadows. Give more records or a lower --train-size."
        )
    rng = generator(seed, "split")
    place = rng.permutation(len(data))
    role = np.digitize(place, train_size + spare * np.array([0, 0.45, 0.9])).astype(np.int8)
    training = role == Role.TRAIN

    kind, _, column = partition.partition(":")
    if kind != "by":
        labels = pd.factorize(data.labels, sort=True)[0]
        count = clients or DEFAULT_CLIENTS
        return Split(assign_clients(partition, count, labels, place, train_size, rng), role, [])
    client, names = _by_value(data, column)
    count = len(np.unique(client[training]))
    if not 2 <= count <= MOST_CLIENTS:
        raise InputError(
            f"{data.name}: --partition {partition} gives {count:,} clients, not 2 to "
            f"{MOST_CLIENTS:,}. Choose another column."
        )
    if clients not in (None, count):
        raise InputError(f"--partition {partition} gives {count} clients. Leave out --clients.")
    return Split(client, role, names)


def _by_value(data: Dataset, column: str) -> tuple[Rows, list[str]]:
    """Each record's client, and their names. Numbers sort by value, but 007 is not 7."""
    order = pd.factorize(data.column(column), sort=True, use_na_sentinel=False)[0]
    spelt = data.identifiers(column).map(spelling)
    if pd.api.types.is_numeric_dtype(data.column(column)):
        spelt = spelt.map(identity).where(data.column(column).notna(), "")
    client = spelt.groupby([order, spelt]).ngroup().to_numpy()
    return client, spelt.groupby(client).first().tolist()


def assign_clients(
    partition: str,
    clients: int,
    labels: Rows,
    place: Rows,
    train_size: int,
    rng: np.random.Generator,
) -> Rows:
    """A client for each record. Those whose `place` in a shuffle is below `train_size` train."""
    if clients > train_size:
        raise InputError(f"{train_size:,} training records cannot fill --clients {clients:,}.")
    if partition == "iid":
        return place % clients
    concentration = _concentration(partition)
    client = np.empty(len(labels), np.int64)
    classes = by_group(np.arange(len(labels)), labels).values()
    for _ in range(DIRICHLET_DRAWS):
        for rows in classes:
            shares = rng.dirichlet(np.full(clients, concentration))
            client[rows] = rng.choice(clients, len(rows), p=shares)
        if len(np.unique(client[place < train_size])) == clients:
            return client
    raise InputError(
        f"--partition {partition} leaves some of the {clients:,} clients without records. "
        "Raise the concentration or lower --clients."
    )


def _concentration(partition: str) -> float:
    kind, _, argument = partition.partition(":")
    try:
        concentration = float(argument or 0.5)
    except ValueError:
        concentration = math.nan
    if kind != "dirichlet" or not 0 < concentration < math.inf:
        raise InputError(f"--partition {partition}: use iid, dirichlet:0.5 or by:COLUMN.")
    return concentration
