"""How each record's gradient lies against the change in the weights, layer by layer.

The change is a sum of gradients, so inputs and errors are first whitened: what all records share
then counts for little, and what is particular to one record stands out.
"""

import numpy as np
import torch
from torch import Tensor

from fuaudit.arrays import Floats, Rows
from fuaudit.scoring.models import Models
from fuaudit.simulation.engine.gradients import Factors, as_matrix, factors, norms, telling_layers

DAMPING = 0.01
FLATTENING = 0.3
TINY = 1e-20


def _whitener(moment: Tensor) -> Tensor:
    """Any root of the inverse serves, since no measure changes under a rotation."""
    identity = torch.eye(len(moment), device=moment.device)
    damped = moment.double() + (DAMPING * moment.diagonal().mean().double() + TINY) * identity
    root = torch.linalg.cholesky_ex(damped, upper=True)[0].float()
    whitener: Tensor = torch.linalg.solve_triangular(root, identity, upper=True)
    return whitener


def _flattened(change: Tensor) -> Tensor:
    """With its strong directions levelled, so that a few hard records do not drown the others."""
    left, sizes, right = torch.linalg.svd(change, full_matrices=False)
    floor = FLATTENING * sizes.square().median() + 1e-8 * sizes[0] ** 2 + TINY
    flattened: Tensor = left * (sizes / (sizes.square() + floor).sqrt()) @ right
    return flattened


def weight_change(models: Models, rows: Rows) -> list[Floats]:
    """For each layer: the cosine, the flattened cosine, and the nearness to the row space."""
    engine, before, afters = models.comparable
    named = telling_layers(engine)
    layers = list(named.values())
    if not layers:
        return [np.zeros((len(rows), 0))] * len(models.afters)
    moments: list[list[Tensor | int]] = [[0, 0] for _ in layers]
    for batch in factors(engine, before, layers, models.public):
        for total, sides in zip(moments, batch, strict=True):
            for side, factor in enumerate(sides):
                total[side] += factor.flatten(0, 1).T @ factor.flatten(0, 1)
    whiteners = [[_whitener(torch.as_tensor(moment)) for moment in sides] for sides in moments]
    changes = []
    for name, (of_inputs, of_errors) in zip(named, whiteners, strict=True):
        of_layer = []
        for after in afters:
            change = of_errors.T @ (as_matrix(after, name) - as_matrix(before, name))
            change = change @ of_inputs
            change = change / (change.norm() + TINY)
            of_layer += [change, _flattened(change)]
        changes.append(torch.stack(of_layer))

    measured = [
        torch.cat([*map(_measures, batch, whiteners, changes)], 2)
        for batch in factors(engine, before, layers, rows)
    ]
    return [*torch.cat(measured, 1).cpu().numpy()]


def _measures(raw: Factors, whiteners: list[Tensor], changes: Tensor) -> Tensor:
    """`[afters, records, measures]`. `changes` has each after model's, plain then flattened."""
    inputs, errors = raw[0] @ whiteners[0], raw[1] @ whiteners[1]
    if inputs.shape[1] > inputs.shape[2] // 4:
        # With many places, one small matrix per record is cheaper than a product at each.
        gradients, moments = (errors.mT @ inputs).flatten(1), (inputs.mT @ inputs).flatten(1)
        products, size = changes.flatten(1) @ gradients.T, gradients.norm(dim=1)
        inside = ((changes[1::2].mT @ changes[1::2]).flatten(1) @ moments.T).clamp_min(0)
    else:
        moved = (inputs @ changes.flatten(0, 1).T).unflatten(2, changes.shape[:2])
        products, size = (moved * errors[:, :, None]).sum((1, 3)).T, norms((inputs, errors))
        inside = moved[:, :, 1::2].square().sum((1, 3)).T
    cosines, inside = products / (size + TINY), inside / (inputs.square().sum((1, 2)) + TINY)
    return torch.stack([cosines[::2], cosines[1::2], inside.sqrt()], 2)
