"""One cell can add a category to a table, or take its last record away. That shifts every input
after it, and some wrong layout may then have the model's width by chance."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuaudit.data.cells import MISSING, commonest_spellings
from fuaudit.data.encoding import Categories, Codes, Column, positions
from fuaudit.sources.detection.layouts import usual_layouts, width_of, with_categories
from fuaudit.sources.detection.prechecks import near_chance
from fuaudit.sources.detection.preprocessing import TableCandidates
from fuaudit.sources.detection.trials import (
    CLEARLY_BETTER,
    SLIGHT,
    Candidate,
    Trial,
    Trials,
    agreement,
)

# Which of several lone categories goes hardly matters: the columns after it line up all the same.
LONE_PER_COLUMN = 3
MOST_COMPARED = 200
# In standard errors.
CLEAR_LEAD = 3
# A correlation of margins.
SAME_OUTPUTS = 0.995
# A lone category is suspect if every other category has at least this many records.
COMMON = 100
# Stands for a category that no record has.
UNKNOWN = "\0"


class _Repair(NamedTuple):
    column: str
    vocabulary: list[Column]
    fault: str
    """The error to report if this repair turns out to be right."""
    adds: bool = False
    mends_typo: bool = False


class Shift(NamedTuple):
    fault: str | None
    doubtful: list[str]
    """The columns where the data cannot tell, and the model's outputs hardly depend on it."""


def shifted_inputs(
    table: TableCandidates, trials: Trials, candidate: Candidate, chosen: Trial | None
) -> Shift:
    """Whether the model may have one category less, or one more, than the files. `chosen` is the
    best trial without a repair, or None if the model accepted none."""
    faults: dict[str, float] = {}
    doubtful = []
    for repair in () if table.options.columns else _repairs(table):
        layouts = [
            (description, layout)
            for description, layout in usual_layouts(repair.vocabulary)
            if chosen is None or width_of(layout) == chosen.preprocessing.width
            if not (repair.adds and any(isinstance(column, Codes) for column in layout))
        ]
        tried = trials.run(candidate, table.of(layouts))
        if not tried or (chosen and any(_same_logits(trial, chosen) for trial in tried)):
            continue
        best = min(tried, key=trials.score)
        if near_chance(best, "", "") or (chosen and trials.lead(chosen, best) > CLEARLY_BETTER):
            continue
        if chosen is None or _matters(repair, best, chosen, trials):
            faults[repair.fault] = trials.score(best)
        elif not repair.adds:
            doubtful.append(repair.column)
    return Shift(min(faults, key=faults.__getitem__, default=None), [*dict.fromkeys(doubtful)])


def _same_logits(first: Trial, second: Trial) -> bool:
    """On all records but at most one."""
    return bool((first.logits != second.logits).any(1).sum() <= 1)


def _matters(repair: _Repair, repaired: Trial, chosen: Trial, trials: Trials) -> bool:
    """Whether a repair that the data does not rule out changes enough to be reported."""
    gain = trials.score(chosen) - trials.score(repaired)
    if trials.lead(repaired, chosen) > CLEAR_LEAD and gain > SLIGHT:
        return True
    return not repair.adds and (repair.mends_typo or agreement(repaired, chosen) < SAME_OUTPUTS)


def _repairs(table: TableCandidates) -> Iterator[_Repair]:
    sets, columns = table.sets, table.vocabulary(table.table, commonest_spellings)
    for column in columns:
        if not isinstance(column, Categories):
            continue
        names, found = column.categories, positions(table.table[column.name], column.categories)
        is_lone = ~pd.Series(found).duplicated(keep=False).to_numpy()
        common = [names[n] for n in pd.unique(found[~is_lone])[:MOST_COMPARED]]
        lone = {row: names[found[row]] for row in np.flatnonzero(is_lone)[:MOST_COMPARED]}
        is_odd = len(lone) == 1 and np.sort(np.bincount(found))[1:].min(initial=COMMON) >= COMMON
        typos = {row for row, name in lone.items() if is_odd or _is_typo(name, common)}
        for row in sorted(lone, key=lambda row: row not in typos)[:LONE_PER_COLUMN]:
            others = [name for name in names if name != lone[row]]
            yield _Repair(
                column.name,
                with_categories(columns, {column.name: others}),
                f"{sets.files_of(np.array([row]))}: record {sets.row_in_file[row] + 1} has "
                f"{lone[row]!r:.40} in column {column.name!r}, which no other record has. If the "
                "model does not know it, it shifts the other inputs. "
                "Correct it, or if it is right, list the model's inputs with --columns FILE.",
                mends_typo=row in typos,
            )
        middle = (len(names) + 1) // 2
        yield _Repair(
            column.name,
            with_categories(columns, {column.name: [*names[:middle], UNKNOWN, *names[middle:]]}),
            f"{sets.data.name}: the model seems to know a category of column {column.name!r} that "
            "none of the files has. List the model's inputs with --columns FILE.",
            adds=True,
        )


def _is_typo(name: str, common: list[str]) -> bool:
    """A blank, or nearly another category. Codes that differ in a digit are meant to."""
    numbered_alike = [c for c in common if re.findall(r"\d", c) == re.findall(r"\d", name)]
    near = get_close_matches(name, numbered_alike, 1, 0.8)
    return name.lower() in MISSING or any(_letters_apart(name, other) <= 2 for other in near)


def _letters_apart(first: str, second: str) -> int:
    shared = sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks())
    return len(first) + len(second) - 2 * shared
