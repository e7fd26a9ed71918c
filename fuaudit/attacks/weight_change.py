"""How each record's gradient lies against the change in the weights, layer by layer.

The change is a sum of gradients, so inputs and errors are first whitened: what all records share
then counts for little, and what is particular to one record stands out.
"""

import numpy as np
import torch
from torch import Tensor

from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.evidence import Models
from fuaudit.engine.gradients import as_matrix, factors, inner_products, norms, telling_layers

DAMPING = 0.01
FLATTENING = 0.3
MEASURES = ("cosine", "flattened cosine", "row space")
TINY = 1e-20


def _whitener(moment: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(moment.double())
    whitener: Tensor = vectors / (values.clamp_min(0) + DAMPING * values.mean() + TINY).sqrt()
    return whitener.float()


def _flattened(change: Tensor) -> Tensor:
    """With its strong directions levelled, so that a few hard records do not drown the others."""
    left, sizes, right = torch.linalg.svd(change, full_matrices=False)
    floor = FLATTENING * sizes.square().median() + 1e-8 * sizes[0] ** 2 + TINY
    flattened: Tensor = left * (sizes / (sizes.square() + floor).sqrt()) @ right
    return flattened


def weight_change(models: Models, rows: Rows) -> Floats:
    """`[records, layers * len(MEASURES)]`."""
    engine, named = models.engine, telling_layers(models.engine)
    layers = list(named.values())
    if not layers:
        return np.zeros((len(rows), 0))
    moments: list[list[Tensor | int]] = [[0, 0] for _ in layers]
    for batch in factors(engine, models.before, layers, models.public):
        for total, own in zip(moments, batch, strict=True):
            for side, factor in enumerate(own):
                total[side] += factor.flatten(0, 1).T @ factor.flatten(0, 1)
    whiteners = [[_whitener(torch.as_tensor(moment)) for moment in own] for own in moments]
    changes = []
    for name, (of_inputs, of_errors) in zip(named, whiteners, strict=True):
        change = as_matrix(models.comparable_after, name) - as_matrix(models.before, name)
        change = of_errors.T @ change @ of_inputs
        change = change / (change.norm() + TINY)
        changes.append((change, _flattened(change)))

    measured = []
    for batch in factors(engine, models.before, layers, rows):
        columns = []
        for (inputs, errors), white, (change, flat) in zip(batch, whiteners, changes, strict=True):
            own = inputs @ white[0], errors @ white[1]
            size = norms(own) + TINY
            inside = (own[0] @ flat.T).square().sum((1, 2)) / (own[0].square().sum((1, 2)) + TINY)
            columns += [inner_products(own, change) / size, inner_products(own, flat) / size]
            columns.append(inside.sqrt())
        measured.append(torch.stack(columns, 1))
    return torch.cat(measured).cpu().numpy()
