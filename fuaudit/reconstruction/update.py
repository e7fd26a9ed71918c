"""What an attacker holds of a batch: a gradient, or the change between two models."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fuaudit.data.records import Records
from fuaudit.models.architecture import Architecture
from fuaudit.models.outputs import in_training
from fuaudit.models.state import State, only
from fuaudit.reconstruction.layer import loaded
from fuaudit.simulation.engine.alignment import aligned
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Recipe, Task


@dataclass(frozen=True)
class Update:
    change: State
    """Approximately the records' gradient, up to a positive factor."""
    end: State | None = None
    """Where the model ended up, if it moved while the update was made."""

    def rounding(self, names: list[str]) -> float:
        """An estimate of the largest rounding error in any value of these tensors."""
        stored = [(self.end or self.change)[name] for name in names]
        return max(_precision(tensor) * float(tensor.abs().max()) for tensor in stored)


def _precision(tensor: Tensor) -> float:
    for kind in (torch.bfloat16, torch.float16):
        if tensor.numel() > 8 and tensor.to(kind).to(tensor).equal(tensor):
            return torch.finfo(kind).eps
    return torch.finfo(torch.float32).eps


def between(architecture: Architecture, start: State, end: State, ascended: bool) -> Update:
    """A deletion moves the weights up the records' gradient, and training moves them down it."""
    end, sign = aligned(architecture.template, start, end), 1 if ascended else -1
    trained = only(start, architecture.trained_names)
    return Update({k: sign * (end[k].double() - t.double()) for k, t in trained.items()}, end)


@torch.enable_grad()
def gradient_on(architecture: Architecture, state: State, batch: Records, seed: int) -> Update:
    module = loaded(architecture, state).train()
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        loss = nn.functional.cross_entropy(in_training(module(batch.x)), batch.y)
    gradients = torch.autograd.grad(loss, [*trained.values()], materialize_grads=True)
    return Update(dict(zip(trained, gradients, strict=True)))


def local_training(
    architecture: Architecture, state: State, batch: Records, recipe: Recipe, seed: int
) -> Update:
    """A FedAvg client's update."""
    task = Task(state, np.arange(len(batch)), recipe, seed)
    (end,) = Engine(architecture, batch, batch.x.device).train([task])
    return between(architecture, state, end, ascended=False)
