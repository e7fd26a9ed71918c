"""The score table for a deletion of columns. No record leaves, so the question is whether the model
still reacts to those columns, and whether their true values can be told from other people's."""

from dataclasses import replace

import numpy as np
import torch

from fuaudit.arrays import Floats, Rows, by_group
from fuaudit.audit.attacks.columns import VALUE_FIT, VALUE_FIT_PAIR
from fuaudit.audit.table import Lineup, Pair, Rebuilt, ScoreTable
from fuaudit.models.protocols import Batch
from fuaudit.scoring.case import Case
from fuaudit.scoring.sample import HOLDOUT, sample_of
from fuaudit.seeds import generator
from fuaudit.settings import AuditOptions
from fuaudit.simulation.engine.learner import Fitted
from fuaudit.simulation.families.party_forest import PartyForest

MOST_RECORDS, SWAPS = 10_000, 6
METHOD = (
    "Columns were deleted, not records. Each record is scored with its own values in them, and "
    "with those of others of its class. The attacks tell records that have their true values "
    "(forget) from records that have someone else's (holdout)."
)


def column_table(case: Case, options: AuditOptions) -> ScoreTable:
    assert isinstance(case.after, Fitted)
    forest: PartyForest = case.after.learner
    sets, rng = case.sets, generator(options.seed, "columns")
    inputs = forest.inputs_owned_by(np.unique(sets.client_of[sets.forget]))
    rows = rng.permutation(np.concatenate([*sets.clients.values()]))[:MOST_RECORDS]
    true, false = np.array_split(np.arange(len(rows)), 2)
    donors = [_donors(rows, sets.labels, rng) for _ in range(1 + SWAPS)]
    donors[0][true] = rows[true]
    # Others of any class too: a column may tell a model the class and nothing more.
    donors.append(rng.permutation(rows))
    every, none = np.concatenate([rows, rng.permutation(sets.holdout)[:HOLDOUT]]), rows[:0]
    before, after = (m.score_records(Batch(sets.records, every)) for m in (case.before, case.after))
    swapped = np.zeros((len(every), 2, len(donors)))
    swapped[: len(rows)] = np.stack([_swapped(case, rows, inputs, donor) for donor in donors], 2)
    sample = sample_of(
        sets,
        every,
        components=np.empty((len(every), 0)),
        forget=true,
        holdout=false,
        test=np.arange(len(rows), len(every)),
        **dict.fromkeys(("retained", "attacker_unseen", "attacker_retained"), none),
    )
    deletion = None if options.threat == "after-only" else VALUE_FIT_PAIR.name
    context = replace(
        case.context,
        reads_columns=forest.reads(case.after.weights, inputs),
        assumptions=[METHOD],
        **options.model_dump(include={"threat", "seed"}),
    )
    return ScoreTable(
        sample,
        Pair(before, after, none, none, signals={"swapped": swapped}),
        Lineup([*filter(None, (VALUE_FIT.name, deletion))], VALUE_FIT.name, deletion),
        context,
        Rebuilt(flag="nothing_to_rebuild"),
        [float(model.utility[: len(rows)].mean(dtype=float)) for model in (before, after)],
        before.utility,
    )


def _donors(rows: Rows, labels: Rows, rng: np.random.Generator) -> Rows:
    donors = rows.copy()
    for of_class in by_group(np.arange(len(rows)), labels[rows]).values():
        donors[of_class] = rng.permutation(rows[of_class])
    return donors


def _swapped(case: Case, rows: Rows, inputs: Rows, donors: Rows) -> Floats:
    """The margins `[records, before and after]`, with those inputs taken from each one's donor."""
    x = case.sets.records.x.flatten(1)
    shift = torch.zeros(len(rows), x.shape[1])
    shift[:, inputs] = (x[donors] - x[rows])[:, inputs]
    batch = Batch(case.sets.records, rows, shift)
    return np.column_stack([m.score_records(batch).margins for m in (case.before, case.after)])
