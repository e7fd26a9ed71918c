"""Signs that a checkpoint was made to trap a client's records. A careful server can avoid them."""

import torch
from torch import Tensor

from fuaudit.models.state import State

FEWEST_UNITS, FEWEST_INPUTS = 8, 4
MOST_ROWS = 2048


def trap_signs(tensors: State) -> list[str]:
    """One sentence for each tensor that looks like a trap."""
    signs, names = [], list(tensors)
    for at, (name, tensor) in enumerate(tensors.items()):
        if tensor.ndim == 4 and tensor.is_floating_point() and _copies_its_input(tensor.float()):
            signs.append(f"{name}: its filters only copy their input on.")
        if tensor.ndim != 2 or len(tensor) < FEWEST_UNITS or not tensor.is_floating_point():
            continue
        weight = tensor[:MOST_ROWS].double()
        # The bias is named after its layer, or, in a plain list of tensors, comes next.
        following = "".join(names[at + 1 : at + 2])
        bias_name = name.removesuffix("weight") + "bias" if name.endswith("weight") else following
        bias = tensors.get(bias_name, weight[:0, 0])
        if _repeats_rows(weight):
            signs.append(
                f"{name}: many units share one row of weights, which sorts records into bins."
            )
        elif weight.shape[1] >= FEWEST_INPUTS and _is_mirrored(weight):
            signs.append(f"{name}: each row's positive weights are its negative ones, scaled.")
        elif bias.shape == tensor.shape[:1] and _is_shut(weight, bias[:MOST_ROWS].double()):
            signs.append(f"{name}: its weights are untrained, yet its biases keep most units off.")
    return signs


def _copies_its_input(weight: Tensor) -> bool:
    taps = weight.flatten(1).count_nonzero(1)
    return weight[0].numel() > 1 and int(taps.max()) == 1


def _repeats_rows(weight: Tensor) -> bool:
    """Rows that pruning or decay has emptied do not count."""
    lengths = weight.norm(dim=1)
    rows = weight[lengths > 1e-3 * lengths.max()]
    return len(rows) >= FEWEST_UNITS and len(rows.unique(dim=0)) <= len(rows) / 2


def _is_mirrored(weight: Tensor) -> bool:
    ordered, half = weight.sort(1)[0], weight.shape[1] // 2
    negative, positive = -ordered[:, :half], ordered.flip(1)[:, :half]
    scale = positive.sum() / negative.sum()
    error = (positive - scale * negative).abs().sum(1) / positive.abs().sum(1)
    return bool((error < 3e-3).float().mean() > 0.5) and len(weight.abs().unique()) > half


def _is_shut(weight: Tensor, bias: Tensor) -> bool:
    """Strongly negative biases beside random weights. Training that moved the biases this far
    would also have left a few large singular values in the weights."""
    edge = weight.std() * (weight.shape[0] ** 0.5 + weight.shape[1] ** 0.5)
    is_random = torch.linalg.matrix_norm(weight, 2) < 1.15 * edge
    certainty = -bias.mean() / (bias.std() / len(bias) ** 0.5)
    is_low = certainty > 4.5 and -bias.mean() > 0.02 * weight.norm(dim=1).mean()
    is_large = certainty > 2 and bias.square().mean() > 25 * weight.var()
    return bool(is_random and (is_low or is_large))
