"""Names for the array types that cross module boundaries."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Rows = NDArray[np.integer[Any]]


def by_group(rows: Rows, groups: Rows) -> dict[int, Rows]:
    """`rows`, split by the group of each."""
    order = np.argsort(groups, kind="stable")
    names, starts = np.unique(groups[order], return_index=True)
    return dict(zip(names.tolist(), np.split(rows[order], starts[1:]), strict=False))


def groups_without(groups: Mapping[int, Rows], removed: Rows) -> dict[int, Rows]:
    """Each group keeps its number, and one that is left empty goes."""
    is_removed = np.zeros(
        1 + max(rows.max(initial=0) for rows in (removed, *groups.values())), bool
    )
    is_removed[removed] = True
    kept = {group: rows[~is_removed[rows]] for group, rows in groups.items()}
    return {group: rows for group, rows in kept.items() if len(rows)}
