"""The diagonal of the empirical Fisher matrix: the mean square of the records' own gradients."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from fuaudit.engine.engine import Engine
from fuaudit.engine.stacks import DenseStack
from fuaudit.models.state import State, only, size_in_bytes

GRADIENT_BYTES = 64 << 20


def fisher(engine: Engine, state: State, rows: Tensor) -> State:
    """It leaves the engine's own module alone, so a task's rules may call it."""
    module = engine.architecture.template.eval()
    x, y = engine.records.x[rows], engine.records.y[rows]
    if engine.strategy.stack is DenseStack:
        return _of_dense_layers(module, state, x, y)

    def loss(parameters: State, record: Tensor, label: Tensor) -> Tensor:
        logits = functional_call(module, state | parameters, (record[None],), tie_weights=False)
        return nn.functional.cross_entropy(logits, label[None])

    parameters = only(state, engine.architecture.trained_names)
    total = {name: torch.zeros_like(tensor) for name, tensor in parameters.items()}
    size = max(1, GRADIENT_BYTES // size_in_bytes(parameters))
    for batch in zip(x.split(size), y.split(size), strict=True):
        for name, own in vmap(grad(loss), (None, 0, 0))(parameters, *batch).items():
            total[name] += own.square_().sum(0) / len(y)
    return total


def _of_dense_layers(module: nn.Module, state: State, x: Tensor, y: Tensor) -> State:
    """A record's gradient is an outer product there, and so is its square."""
    inputs, outputs = {}, []

    def keep(name: str, _: nn.Module, fed: tuple[Tensor], output: Tensor) -> None:
        inputs[name] = fed[0].detach()
        outputs.append(output.requires_grad_())

    with ExitStack() as hooks, torch.enable_grad():
        for name, layer in module.named_children():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
        logits = functional_call(module, state, (x,), tie_weights=False)
        loss = nn.functional.cross_entropy(logits, y, reduction="sum")
        errors = torch.autograd.grad(loss, outputs)
    result = {}
    for (name, fed), error in zip(inputs.items(), errors, strict=True):
        squares = error.square() / len(y)
        result[f"{name}.weight"] = (fed.square().T @ squares).T
        result[f"{name}.bias"] = squares.sum(0)
    return result
