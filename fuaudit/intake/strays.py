"""One cell can add a category to a table, or take its last record away. That shifts every input
after it, and some wrong layout may then have the model's width by chance."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuaudit.data.cells import MISSING, commonest_spellings
from fuaudit.data.encoding import Categories, Codes, Column, positions
from fuaudit.intake.feedings import TableFeedings
from fuaudit.intake.layouts import usual_layouts, width_of, with_categories
from fuaudit.intake.prechecks import near_chance
from fuaudit.intake.trials import CLEARLY_BETTER, SLIGHT, Candidate, Trial, Trials

# Which of several lone categories goes hardly matters: the columns after it line up all the same.
LONE_PER_COLUMN = 3
MOST_COMPARED = 200
# In standard errors.
CLEAR_LEAD = 3
# Stands for a category that no record has.
UNKNOWN = "\0"


class _Repair(NamedTuple):
    vocabulary: list[Column]
    fault: str
    """What it says of the files, if it is the right one."""
    adds: bool = False
    mends_slip: bool = False


def shifted_inputs(
    table: TableFeedings, trials: Trials, candidate: Candidate, chosen: Trial | None
) -> str | None:
    """The fault, if the model seems to have one category less, or one more, than the files.
    `chosen` is the best usual feeding, where the model takes any."""
    if table.options.columns:
        return None
    faults: dict[str, float] = {}
    for repair in _repairs(table):
        layouts = [
            (description, layout)
            for description, layout in usual_layouts(repair.vocabulary)
            if chosen is None or width_of(layout) == chosen.feeding.width
            if not (repair.adds and any(isinstance(column, Codes) for column in layout))
        ]
        tried = trials.run(candidate, table.of(layouts))
        if not tried or (chosen and any(_feed_alike(trial, chosen) for trial in tried)):
            continue
        best = min(tried, key=trials.score)
        if chosen is None or _is_likelier(best, chosen, repair.mends_slip, trials):
            faults |= {} if near_chance(best, "", "") else {repair.fault: trials.score(best)}
    return min(faults, key=faults.__getitem__, default=None)


def _feed_alike(first: Trial, second: Trial) -> bool:
    """In all records but one."""
    return bool((first.logits != second.logits).any(1).sum() <= 1)


def _is_likelier(repaired: Trial, chosen: Trial, mends_slip: bool, trials: Trials) -> bool:
    """What looks like a slip is one, unless the model shows that it knows that category."""
    lead = trials.lead(repaired, chosen)
    if mends_slip:
        return lead > -CLEARLY_BETTER
    return lead > CLEAR_LEAD and trials.score(repaired) < trials.score(chosen) - SLIGHT


def _repairs(table: TableFeedings) -> Iterator[_Repair]:
    sets, columns = table.sets, with_categories(table.columns, table.table, commonest_spellings)
    for at, column in enumerate(columns):
        if not isinstance(column, Categories):
            continue
        names, found = column.categories, positions(table.table[column.name], column.categories)

        def changed(categories: list[str], at: int = at) -> list[Column]:
            repaired = columns[at].model_copy(update={"categories": categories})
            return [*columns[:at], repaired, *columns[at + 1 :]]

        is_lone = ~pd.Series(found).duplicated(keep=False).to_numpy()
        common = [names[n] for n in pd.unique(found[~is_lone])[:MOST_COMPARED]]
        lone = {row: names[found[row]] for row in np.flatnonzero(is_lone)[:MOST_COMPARED]}
        slips = {row for row, name in lone.items() if _is_slip(name, common)}
        for row in sorted(lone, key=lambda row: row not in slips)[:LONE_PER_COLUMN]:
            yield _Repair(
                changed([name for name in names if name != lone[row]]),
                f"{sets.files_of(np.array([row]))}: record {sets.row_in_file[row] + 1} has "
                f"{lone[row]!r:.40} in column {column.name!r}, a category that the model seems "
                "not to know. Correct it, or list the model's inputs with --columns FILE.",
                mends_slip=row in slips,
            )
        middle = (len(names) + 1) // 2
        yield _Repair(
            changed([*names[:middle], UNKNOWN, *names[middle:]]),
            f"{sets.data.name}: the model seems to know a category of column {column.name!r} that "
            "none of the files has. List the model's inputs with --columns FILE.",
            adds=True,
        )


def _is_slip(name: str, common: list[str]) -> bool:
    """A blank, or nearly another category. Codes that differ in a digit are meant to."""
    numbered_alike = [c for c in common if re.findall(r"\d", c) == re.findall(r"\d", name)]
    return name.lower() in MISSING or bool(get_close_matches(name, numbered_alike, 1, 0.8))
