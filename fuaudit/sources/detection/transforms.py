"""`--transform`: the user's own preprocessing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fuaudit.arrays import Rows
from fuaudit.data.encoding import encode_array
from fuaudit.errors import InputError
from fuaudit.sources.detection.preprocessing import Preprocessing
from fuaudit.sources.detection.scaling import fitting_rows, rescale, scaling_of
from fuaudit.sources.detection.sets import Sets
from fuaudit.usercode import running

Transform = Callable[[Any], Any]


def transformed(
    sets: Sets, drop: Sequence[str], normalize: str | None, transform: Transform
) -> Preprocessing:
    """The user's function gets every record in one call, so it cannot be refitted per set."""
    features = sets.data.features

    def apply(rows: Rows) -> Tensor:
        with running("--transform"):
            if isinstance(features, pd.DataFrame):
                table = sets.data.inputs(drop).iloc[rows]
                return _tensor(transform(_as_pandas_reads_it(table)))
            chosen = features[rows]
            # Images that differ in size go one by one.
            batches = [image[None] for image in chosen] if chosen.dtype == object else [chosen]
            inputs = [x if x.dtype.kind == "i" else encode_array(x) for x in batches]
            return torch.cat([_tensor(transform(torch.from_numpy(x))) for x in inputs])

    every = np.arange(len(sets.data))
    x = apply(every)
    if len(x) != len(every) or not x.isfinite().all():
        raise InputError(
            f"--transform: gave {len(x):,} records for {len(every):,}, or NaN values. "
            "Return one finite row per record, in order."
        )
    if not torch.allclose(apply(every[:2000]), apply(every[:2000]), equal_nan=True):
        raise InputError(
            "--transform: gives another result each time. Switch its augmentation off."
        )
    if normalize:
        scaling = scaling_of(normalize, x[fitting_rows(sets)].numpy)
        x = torch.from_numpy(rescale(x.float().numpy(), scaling))
    return Preprocessing("through --transform", lambda rows: x[rows])


def _as_pandas_reads_it(table: pd.DataFrame) -> pd.DataFrame:
    whole = [name for name in table.select_dtypes("number") if (table[name] % 1 == 0).all()]
    return table.astype(dict.fromkeys(whole, "int64")).replace("", np.nan).reset_index(drop=True)


def _tensor(values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        values = torch.tensor(array.astype(np.float32) if array.dtype == object else array)
    tensor: Tensor = values.detach().cpu()
    return tensor.float() if tensor.is_floating_point() or tensor.dtype == torch.bool else tensor
