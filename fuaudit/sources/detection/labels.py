"""Which of the model's outputs each label means."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuaudit.data.cells import commonest_spellings, spelling
from fuaudit.data.encoding import positions
from fuaudit.errors import InputError, some
from fuaudit.sources.detection.sets import Sets


def class_orders(sets: Sets, outputs: int, classes: Sequence[str]) -> list[list[str]]:
    """The possible orders of the classes. `outputs` is the model's: the files may lack a class."""
    labels = sets.data.labels
    if classes and len(classes) != outputs:
        raise InputError(f"--classes: names {len(classes)}, but the model has {outputs}. Name all.")
    distinct = commonest_spellings(labels)
    numbers = [str(number) for number in range(outputs)]
    orders = [list(classes)] if classes else [numbers]
    # LabelEncoder and ImageFolder sort names as text, even "10" before "2".
    if not classes and not pd.api.types.is_numeric_dtype(labels) and len(distinct) == outputs:
        orders.append(distinct)
    unknown = [positions(labels, order) < 0 for order in orders]
    if fitting := [order for order, lacks in zip(orders, unknown, strict=True) if not lacks.any()]:
        return fitting
    rows = np.flatnonzero(unknown[0])
    raise InputError(
        f"{sets.files_of(rows)}: the labels {some(map(spelling, labels[rows].unique()), 5)} are "
        f"out of range for a model with the {outputs} classes {some(orders[0], 5)}. Check --label, "
        "or name the model's classes in order with --classes A,B,..."
    )
