"""Drawing the records on which an audit scores every model."""

from typing import Any

import numpy as np

from fuaudit.arrays import Rows
from fuaudit.audit.table import Sample
from fuaudit.data.matching import draw_alike, mismatch
from fuaudit.errors import InputError
from fuaudit.scoring.case import RecordSets
from fuaudit.scoring.model_free import principal_components
from fuaudit.seeds import generator

HOLDOUT, ATTACKER_UNSEEN, RETAINED, PUBLIC = 5000, 3000, 2000, 2000
FEWEST_UNSEEN = 6


def draw_sample(sets: RecordSets, seed: int) -> tuple[Sample, Rows, Rows]:
    """The sample, its rows, and those of public records for the attacker's statistics."""
    rng, forget = generator(seed, "records"), sets.forget
    holdout = draw_alike(sets.holdout, forget, sets.strata, HOLDOUT, rng)
    unseen = draw_alike(
        sets.shadow, forget, sets.strata, max(ATTACKER_UNSEEN, 3 * len(forget)), rng
    )
    if min(len(holdout), len(unseen)) < FEWEST_UNSEEN:
        raise InputError(
            f"Only {len(holdout)} holdout and {len(unseen)} shadow records are like the forgotten "
            f"ones, and an audit needs {FEWEST_UNSEEN} of each. Give it more unseen records of "
            "their classes."
        )
    test = rng.permutation(sets.holdout[~np.isin(sets.labels[sets.holdout], sets.deleted_classes)])
    known = sets.known_retained
    retained = draw_alike(known, forget, sets.labels, RETAINED, rng)
    retained = rng.permutation(retained if len(retained) else known)[:RETAINED]
    unseen = rng.permutation(unseen)
    parts = {
        "forget": forget,
        "holdout": holdout,
        "test": test[:HOLDOUT],
        "retained": retained[::2],
    }
    parts |= {"attacker_unseen": unseen, "attacker_retained": retained[1::2]}
    # Shuffled, so that a suspect's position tells an attack nothing.
    rows = rng.permutation(np.unique(np.concatenate([*parts.values()])))
    position = np.full(len(sets.labels), -1)
    position[rows] = np.arange(len(rows))
    # What is fitted on a scored record would treat it unlike the others, so those come last.
    spare = np.setdiff1d(np.concatenate([sets.shadow, sets.proxy, known]), rows)
    sample = sample_of(
        sets,
        rows,
        components=principal_components(sets.records, rows, seed),
        mismatch=mismatch(holdout, forget, sets.strata),
        **{name: position[part] for name, part in parts.items()},
    )
    return sample, rows, np.concatenate([rng.permutation(spare), unseen])[:PUBLIC]


def sample_of(sets: RecordSets, rows: Rows, **fields: Any) -> Sample:
    of_records = sets.row_in_file, sets.labels, sets.strata, sets.groups, sets.client_of
    row_in_file, labels, strata, groups, clients = (values[rows] for values in of_records)
    return Sample(
        row_in_file, labels, strata, groups, clients, deleted_classes=sets.deleted_classes, **fields
    )
