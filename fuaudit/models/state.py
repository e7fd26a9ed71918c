"""A model's weights as a plain dictionary, and arithmetic on them."""

from collections.abc import Container, Sequence

import numpy as np
import torch
from torch import Tensor

State = dict[str, Tensor]


def differences(states: Sequence[State], origin: State) -> State:
    """Each state minus `origin`, stacked along a new first axis. Integer buffers are left out."""
    return {
        name: torch.stack([state[name] for state in states]).sub_(tensor)
        for name, tensor in origin.items()
        if tensor.is_floating_point()
    }


def moved(origin: State, updates: State, weights: Tensor) -> State:
    """`origin` plus the weighted sum of stacked updates."""
    return origin | {name: plus(origin[name], update, weights) for name, update in updates.items()}


def plus(origin: Tensor, stacked: Tensor, weights: Tensor) -> Tensor:
    total = weights.to(stacked) @ stacked.reshape(len(stacked), -1)
    return origin + total.view(origin.shape)


def added(origin: State, change: State, scale: float = 1) -> State:
    return origin | {name: torch.add(origin[name], t, alpha=scale) for name, t in change.items()}


def mean_of(states: Sequence[State], sizes: Sequence[float]) -> State:
    return moved(states[0], differences(states, states[0]), torch.tensor(sizes) / sum(sizes))


def noise_like(tensor: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(tensor.shape, np.float32)).to(tensor)


def normal_like(state: State, rng: np.random.Generator) -> State:
    return {name: noise_like(t, rng) for name, t in state.items() if t.is_floating_point()}


def only(state: State, names: Container[str]) -> State:
    return {name: tensor for name, tensor in state.items() if name in names}


def squared_distance(some: State, other: State) -> float:
    """Over the tensors that `some` has."""
    return sum(float((tensor - other[name]).square().sum()) for name, tensor in some.items())


def on_device(state: State, device: torch.device) -> State:
    return {name: tensor.to(device) for name, tensor in state.items()}


def distinct(state: State) -> State:
    """A tied tensor only under its first name."""
    first = {(t.data_ptr(), t.shape, t.stride()): name for name, t in reversed(state.items())}
    return only(state, {*first.values()})


def size_in_bytes(state: State) -> int:
    return sum(tensor.nbytes for tensor in state.values())


def non_finite(state: State) -> list[str]:
    return [name for name, tensor in state.items() if not tensor.isfinite().all()]


def relative_distance(origin: State, other: State) -> float:
    """Over the weight matrices: running statistics can be of any size."""
    names = [name for name, tensor in origin.items() if tensor.ndim > 1]
    if any(origin[name].shape != other[name].shape for name in names):
        return 1
    change = sum(float((other[name] - origin[name]).float().square().sum()) for name in names)
    size = sum(float(origin[name].float().square().sum()) for name in names)
    return float((change / size) ** 0.5)
