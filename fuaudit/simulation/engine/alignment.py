"""Undoing what changes the weights but not the function: shuffled or rescaled hidden units.

Pruning and rounding are taken out too, as far as they can be.
"""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from fuaudit.models.state import State

SAME_UNITS = 0.8
RESCALED = 0.15
SAMPLED = 4096


def aligned(module: nn.Module, before: State, after: State) -> State:
    """`after`, with its units in `before`'s order and scale, where they are the same units.

    For comparing weights only: norm layers are left behind, so it may not run as `after` does.
    """
    result = dict(after)
    previous: tuple[Tensor, Tensor] | None = None
    for name, layer in module.named_modules():
        if type(layer) not in (nn.Linear, nn.Conv2d):
            continue
        weight, bias = (f"{name}.{kind}".lstrip(".") for kind in ("weight", "bias"))
        old, new = before[weight].flatten(1), after[weight].flatten(1)
        if previous and new.shape[1] % len(previous[0]) == 0:
            order, scale = previous
            new = (new.unflatten(1, (len(order), -1))[:, order] / scale[:, None]).flatten(1)
        previous = _match(old, new)
        if previous:
            order, scale = previous
            new = new[order] * scale[:, None]
            if bias in after:
                result[bias] = after[bias][order] * scale
        new = _uncompressed(old, new)
        result[weight] = new.reshape(before[weight].shape)
    return result


def _uncompressed(old: Tensor, new: Tensor) -> Tensor:
    """Leaves the change that the same compression of `old` would not have made."""
    kept = new[new != 0][:SAMPLED]
    if len(kept.unique()) < len(kept) / 8:
        levels: Tensor = new.unique()
        return new + old - levels[torch.bucketize(old.contiguous(), (levels[1:] + levels[:-1]) / 2)]
    return torch.where(new == 0, old, new) if (new == 0).any(1).all() else new


def _match(old: Tensor, new: Tensor) -> tuple[Tensor, Tensor] | None:
    directions = [nn.functional.normalize(rows, dim=1) for rows in (old, new)]
    order = torch.arange(len(old), device=old.device)
    if (directions[0] * directions[1]).sum(1).mean() < SAME_UNITS:
        cosines = directions[0] @ directions[1].T
        if cosines.amax(1).mean() < SAME_UNITS:
            return None
        order = order[linear_sum_assignment(cosines.cpu().numpy(), maximize=True)[1]]
    scale = (old.norm(dim=1) + 1e-12) / (new[order].norm(dim=1) + 1e-12)
    return order, scale if scale.log().abs().mean() > RESCALED else torch.ones_like(scale)
