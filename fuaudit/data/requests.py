"""Deletion requests: from `--forget` to the rows that it names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import numpy as np
import pandas as pd

from fuaudit.arrays import Mask, Rows
from fuaudit.data.conditions import equal_to, matching, split_outside_quotes
from fuaudit.data.dataset import Dataset
from fuaudit.data.partitions import Role, Split
from fuaudit.errors import InputError, reading, some
from fuaudit.seeds import generator

KINDS = "client|class|random|rows|where"
_FILE = re.compile(rf"(rows:|\s+in\s+)([^=!<>'\"]+?)(?=\s+(?:and|or)\s|,\s*(?:{KINDS}):|$)")
FEWEST_ALIKE = 60
QUERY = "forget-query"
FORMS = "client:3, class:7, random:0.05, rows:FILE or where:CONDITION"


class Scope(StrEnum):
    CLIENT = "client"
    CLASS = "class"
    RECORDS = "records"


@dataclass(frozen=True)
class Request:
    terms: list[str]
    rows: Rows
    """The training rows to forget."""
    kind: Rows
    """For every record: a number shared by those that the request would treat alike, or -1.

    An audit compares forgotten records only with unseen ones of the same kind and class.
    """
    never_trained: int = 0
    """How many rows were listed by number, but are not training rows."""
    set_aside: Rows = field(default_factory=lambda: np.arange(0))
    """The matching rows that were not trained on. They belong to the same people."""

    def after(self, earlier: "Request") -> "Request":
        """Both requests as one."""
        # A recording's rows are its clients, and more may have joined since.
        size = max(len(earlier.kind), len(self.kind))
        old, new = (np.pad(kind + 1, (0, size - len(kind))) for kind in (earlier.kind, self.kind))
        joint = old * (new.max() + 1) + new
        kind = np.where(joint, np.unique(joint, return_inverse=True)[1], -1)
        rows = np.union1d(earlier.rows, self.rows)
        terms = [*(term for term in earlier.terms if term not in self.terms), *self.terms]
        set_aside = np.union1d(earlier.set_aside, self.set_aside)
        return Request(terms, rows, kind, self.never_trained, set_aside)


def is_request(text: object) -> bool:
    return isinstance(text, str) and bool(re.match(f"({KINDS}):", text, re.IGNORECASE))


def with_files_moved(term: str, move: Callable[[str], str]) -> str:
    return _FILE.sub(lambda found: found[1] + move(found[2]), term)


def scopes_of(rows: Rows, kept: Rows, clients: Rows, labels: Rows) -> set[Scope]:
    """Whether the rows make up whole clients or classes, however the request selected them."""
    groups = {Scope.CLIENT: clients, Scope.CLASS: labels}
    whole = {
        scope for scope, group in groups.items() if not np.isin(group[rows], group[kept]).any()
    }
    return whole | {Scope.RECORDS}


def resolve_request(
    terms: Sequence[str], data: Dataset, split: Split, seed: int, queried: Mask | None = None
) -> Request:
    """The union of the terms, each of which is the intersection of its comma-separated parts.

    The term `QUERY` stands for the `queried` records.
    """
    training = split.role == Role.TRAIN
    named, listed = np.zeros(len(data), bool), np.zeros(len(data), bool)
    alike = []
    for term in terms:
        chosen, like = np.ones(len(data), bool), np.ones(len(data), bool)
        parts = split_outside_quotes(term, rf",\s*(?=(?:{KINDS}):)")
        # A share is taken last, of what the other parts leave.
        for part in sorted(parts, key=lambda part: part.lower().startswith("random")):
            kind, _, argument = part.strip().partition(":")
            kind = kind.lower()
            is_query = part == QUERY and queried is not None
            if not is_query and not (is_request(part.strip()) and argument):
                raise InputError(f"--forget {term}: is not a request. Use {FORMS}.")
            if kind == "random":
                rng = generator(seed, "forget", term)
                chosen = _share(argument, chosen & training & ~split.erased, rng)
                continue
            if is_query and queried is not None:
                selected = queried
            else:
                selected = _select(kind, argument.strip(), data, split)
            # A client's rows are known without their contents.
            selected = selected if kind == "client" else selected & ~split.erased
            chosen &= selected
            # IID and Dirichlet clients differ by class alone, so all unseen records serve.
            # Nor does a condition on identifiers, which few unseen records meet, narrow them.
            is_common = np.sum(selected & ~training) >= FEWEST_ALIKE
            describes = kind in ("where", QUERY) and is_common and " in " not in part
            if describes or kind == "class" or (kind == "client" and split.names):
                like &= selected
        if not (chosen & training).any():
            raise InputError(
                f"--forget {term}: matches none of the {training.sum():,} records that the run "
                f"trained on (of {len(data):,} in {data.name}). Check the request."
            )
        named |= chosen
        if any(part.lower().startswith("rows") for part in parts):
            listed |= chosen & ~training
        alike.append(like)
    forget = named & training
    if (forget == training).all():
        raise InputError("--forget matches every training record. Delete the model instead.")

    packed = np.packbits(alike, axis=0).T.copy()
    kinds = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]
    kinds[~np.isin(kinds, kinds[forget]) | listed] = -1
    set_aside = np.flatnonzero(named & ~training)
    return Request(list(terms), np.flatnonzero(forget), kinds, int(listed.sum()), set_aside)


def _select(kind: str, argument: str, data: Dataset, split: Split) -> Mask:
    if kind == "class":
        return equal_to(data.name, data.labels, [argument])
    if kind == "where":
        return matching(data, argument)
    if kind == "rows":
        places = split.row_in_file
        return _listed(Path(argument), int(places.max()) + 1)[places]
    # Where clients are named by numbers, a number is a name and never a position.
    by_position = argument.isdecimal() and not any(name.isdecimal() for name in split.names)
    if split.names and not by_position:
        return equal_to(data.name, pd.Series(split.names, name="client"), [argument])[split.client]
    if not by_position or int(argument) > split.client.max():
        raise InputError(f"--forget client:{argument}: the clients are 0 to {split.client.max()}.")
    return np.asarray(split.client == int(argument))


def _share(argument: str, among: Mask, rng: np.random.Generator) -> Mask:
    share = pd.to_numeric(argument.removesuffix("%"), errors="coerce")
    share = share / 100 if argument.endswith("%") else share
    if not 0 < share < 1:
        raise InputError(f"--forget random:{argument}: give a share between 0 and 1, such as 0.05.")
    rows = np.flatnonzero(among)
    drawn = rng.permutation(rows)[: max(1, round(share * len(rows)))]
    return np.isin(np.arange(len(among)), drawn)


def _listed(path: Path, records: int) -> Mask:
    """Row numbers from 0, one a line or all on one line, under an optional heading."""
    with reading(path, "a list of row numbers"):
        text = path.read_text(encoding="utf-8-sig")
    lines = [re.findall(r"[^\s,;\"'\[\]]+", line.partition("#")[0]) for line in text.splitlines()]
    lines = [words for words in lines if words]
    while lines and not re.match(r"-?\d", lines[0][0]):
        lines.pop(0)
    if len(lines) > 1 and max(map(len, lines)) > 1:
        raise InputError(f"{path}: has more than one column. Keep only the row numbers.")
    words = [word for line in lines for word in line]
    numbers = pd.to_numeric(pd.Series(words, dtype="str"), errors="coerce")
    valid = numbers.between(0, records - 1) & (numbers % 1 == 0)
    if not words or not valid.all():
        wrong = some(np.array(words)[~valid.to_numpy(bool)], 3) or "no numbers"
        raise InputError(f"{path}: has {wrong}. List row numbers from 0 to {records - 1}.")
    return np.isin(np.arange(records), numbers.to_numpy(np.int64))
