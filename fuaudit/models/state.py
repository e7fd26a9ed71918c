"""A model's weights as a plain dictionary, and arithmetic on them."""

from collections.abc import Container, Sequence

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


def normal_like(state: State, seed: int) -> State:
    rng = torch.Generator().manual_seed(seed)
    floats = {name: tensor for name, tensor in state.items() if tensor.is_floating_point()}
    return {name: torch.randn(t.shape, generator=rng).to(t) for name, t in floats.items()}


def only(state: State, names: Container[str]) -> State:
    return {name: tensor for name, tensor in state.items() if name in names}


def squared_distance(some: State, other: State) -> float:
    """Over the tensors that `some` has."""
    return sum(float((tensor - other[name]).square().sum()) for name, tensor in some.items())


def on_device(state: State, device: torch.device) -> State:
    return {name: tensor.to(device) for name, tensor in state.items()}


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
    return float(
        (change / sum(float(origin[name].float().square().sum()) for name in names)) ** 0.5
    )
