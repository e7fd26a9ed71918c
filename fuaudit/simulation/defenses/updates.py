"""Defenses on an update, or on a model that is released."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fuaudit.models.state import State, added, noise_like
from fuaudit.simulation.defenses.base import Defense, Stage


class TensorDefense(Defense):
    """It blurs each tensor that is sent."""

    stage: ClassVar[Stage] = "release"

    @abstractmethod
    def blurred(self, tensor: Tensor, rng: np.random.Generator) -> Tensor: ...

    def on(self, sent: State, origin: State | None, rng: np.random.Generator) -> State:
        """`sent` is a model's parameters if it has an `origin`, and otherwise an update."""
        return {name: self.blurred(tensor, rng) for name, tensor in sent.items()}


class ClipNoise(TensorDefense):
    name = "clip-noise"
    summary = "Cuts the change to the length CLIP, and adds noise of SIGMA times each tensor's size"
    sigma: float = Field(ge=0, le=1000)
    clip: PositiveFloat | None = None

    def on(self, sent: State, origin: State | None, rng: np.random.Generator) -> State:
        if self.clip:
            change = added(sent, {name: origin[name] for name in sent}, -1) if origin else sent
            length = float(nn.utils.get_total_norm([*change.values()]))
            sent = added(sent, change, min(1, self.clip / (length + 1e-30)) - 1)
        return super().on(sent, origin, rng)

    def blurred(self, tensor: Tensor, rng: np.random.Generator) -> Tensor:
        return tensor + self.sigma * tensor.square().mean().sqrt() * noise_like(tensor, rng)


class Pruning(TensorDefense):
    name = "prune"
    summary = "Zeroes that share of each matrix, the smallest values first"
    share: float = Field(gt=0, lt=1)

    def blurred(self, tensor: Tensor, rng: np.random.Generator) -> Tensor:
        if tensor.ndim < 2:
            return tensor
        bound = tensor.abs().flatten().kthvalue(max(1, int(self.share * tensor.numel())))[0]
        return tensor * (tensor.abs() > bound)


class Quantization(TensorDefense):
    name = "quantize"
    summary = "Rounds each matrix to that many bits"
    bits: int = Field(ge=2, le=16)

    def blurred(self, tensor: Tensor, rng: np.random.Generator) -> Tensor:
        step = tensor.abs().max() / (2 ** (self.bits - 1) - 1)
        return (tensor / step).round() * step if tensor.ndim > 1 and step > 0 else tensor


class BatchedRequests(Defense):
    name = "batch-requests"
    summary = "Unlearns N further records, drawn at random, as if their requests had been batched"
    stage = "release"
    n: PositiveInt


class LargerBatch(Defense):
    name = "batch"
    summary = "The client makes one update of that many times the records"
    stage = "client"
    times: int = Field(ge=1, le=1000)


class Aggregation(Defense):
    name = "aggregate"
    summary = "The server sees only the sum of that many clients' updates"
    stage = "client"
    clients: int = Field(ge=1, le=1000)
