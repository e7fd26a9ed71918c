"""The records on which an audit scores every model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from fuaudit.arrays import Array, Floats, Rows
from fuaudit.audit.blind import summarise
from fuaudit.audit.case import Case
from fuaudit.audit.twins import particulars
from fuaudit.data.matching import draw_alike
from fuaudit.errors import InputError
from fuaudit.seeds import generator

HOLDOUT, PANEL, RETAINED, PUBLIC = 5000, 3000, 2000, 2000
FEWEST_UNSEEN = 6


@dataclass(frozen=True)
class Sample:
    """`rows` maps the positions that all other fields use to the rows of the case."""

    rows: Rows
    labels: Rows
    groups: Rows
    inputs: Floats
    public: Rows
    """Rows of the case: the attacker's own records, to estimate statistics from."""
    particulars: Tensor | None
    """How far each record lies from its twins, if it has any."""
    forget: Rows
    holdout: Rows
    panel: Rows
    """The attacker's own unseen records, from which shadows take their decoys."""
    test: Rows
    """Unseen records of the classes that the model should keep."""
    retained: Rows
    kept: Rows
    """Other retained records, which the attacker knows of. Both are empty where none was given."""

    @cached_property
    def _order(self) -> Rows:
        return np.argsort(self.rows)

    def positions(self, rows: Rows) -> Rows:
        """Of those `rows` that are in the sample."""
        rows = rows[np.isin(rows, self.rows)]
        return self._order[np.searchsorted(self.rows[self._order], rows)]

    def split(self, values: Array) -> tuple[Array, Array]:
        return values[self.forget], values[self.holdout]

    def half(self, which: int) -> "Sample":
        """Both halves keep the mix of classes, and a person's records stay together."""

        def halved(rows: Rows) -> Rows:
            names, first = np.unique(self.groups[rows], return_index=True)
            chosen = names[np.lexsort((rows[first], self.labels[rows[first]]))][which::2]
            return rows[np.isin(self.groups[rows], chosen)]

        return replace(
            self, forget=halved(self.forget), holdout=halved(self.holdout), test=halved(self.test)
        )

    def without(self, classes: Rows) -> "Sample":
        kept = ~np.isin(self.labels, classes)
        forget, holdout = (rows[kept[rows]] for rows in (self.forget, self.holdout))
        return replace(self, forget=forget, holdout=holdout)


def draw_sample(case: Case, seed: int) -> Sample:
    rng, forget = generator(seed, "records"), case.forget
    holdout = draw_alike(case.holdout, forget, case.strata, HOLDOUT, rng)
    panel = draw_alike(case.shadow, forget, case.strata, max(PANEL, 3 * len(forget)), rng)
    if min(len(holdout), len(panel)) < FEWEST_UNSEEN:
        raise InputError(
            f"Only {len(holdout)} holdout and {len(panel)} shadow records are like the forgotten "
            f"ones, and an audit needs {FEWEST_UNSEEN} of each. Give it more unseen records of "
            "their classes."
        )
    test = rng.permutation(case.holdout[~np.isin(case.labels[case.holdout], case.deleted_classes)])
    known = case.known_retained
    retained = draw_alike(known, forget, case.labels, RETAINED, rng)
    retained = rng.permutation(retained if len(retained) else known)[:RETAINED]
    parts = [forget, holdout, rng.permutation(panel), test[:HOLDOUT], retained[::2], retained[1::2]]
    # Shuffled, so that a suspect's position tells an attack nothing.
    rows = rng.permutation(np.unique(np.concatenate(parts)))
    position = np.full(len(case.labels), -1)
    position[rows] = np.arange(len(rows))
    inputs = summarise(case.learner.records, rows, seed)
    # What is fitted on a scored record would treat it unlike the others, so those come last.
    spare = np.setdiff1d(np.concatenate([case.shadow, case.stand_ins, known]), rows)
    public = np.concatenate([rng.permutation(spare), parts[2]])[:PUBLIC]
    own = particulars(case.learner, rows, public, seed)
    positions = [position[part] for part in parts]
    return Sample(rows, case.labels[rows], case.groups[rows], inputs, public, own, *positions)
