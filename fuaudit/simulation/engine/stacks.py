"""Three ways to get the gradients of a stack of models, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fuaudit.models.outputs import in_training
from fuaudit.models.state import State


class Product(NamedTuple):
    """A dense layer's gradient as its two factors, so that SGD need never write it out."""

    left: Tensor
    right: Tensor


Gradient = Tensor | Product
Backward = Callable[[Tensor], Sequence[Gradient]]
"""Maps the sum of the models' losses to one gradient per parameter. It may be called again."""


def written_out(gradient: Gradient) -> Tensor:
    return torch.bmm(*gradient) if isinstance(gradient, Product) else gradient


def _gradients(loss: Tensor, of: Sequence[Tensor]) -> Sequence[Tensor]:
    return torch.autograd.grad(loss, of, retain_graph=True, materialize_grads=True)


class Stack(ABC):
    """Models that train together. Each parameter has a leading axis over the models."""

    takes_padding = True
    parameters: State

    def __init__(self, module: nn.Module, starts: Sequence[State]) -> None:
        self.module, self.starts = module, starts
        self.dropout: Callable[[Tensor], Tensor] = lambda x: x
        """Applied to the inputs of dense layers past the first layer, as `[models, batch, ...]`."""
        self.names = [name for name, p in module.named_parameters() if p.requires_grad]

    @abstractmethod
    def forward(self, x: Tensor) -> tuple[Tensor, Backward]:
        """Logits `[models, batch, classes]` of the first `len(x)` models, each on its batch."""

    def view(self, stacked: Sequence[Tensor], model: int) -> State:
        """One model's share of parameters or gradients, laid out as in its state dict."""
        return {name: t[model] for name, t in zip(self.parameters, stacked, strict=True)}

    def state(self, model: int) -> State:
        return self.starts[model] | self.view(list(self.parameters.values()), model)


class DenseStack(Stack):
    """A chain of dense layers and activations, as batched matrix products."""

    def __init__(self, module: nn.Module, starts: Sequence[State]) -> None:
        super().__init__(module, starts)
        # Weights are kept as [inputs, outputs], which multiplies faster.
        self.parameters = {
            name: torch.stack([start[name].t() for start in starts]) for name in self.names
        }
        self.layers = [(k, m) for k, m in module.named_children() if not isinstance(m, nn.Flatten)]

    def forward(self, x: Tensor) -> tuple[Tensor, Backward]:
        models, x = len(x), x.flatten(2)
        inputs: list[Tensor] = []
        outputs = []
        for name, layer in self.layers:
            if isinstance(layer, nn.Linear):
                x = self.dropout(x) if inputs else x
                inputs.append(x.detach())
                bias = self.parameters[f"{name}.bias"][:models, None]
                x = torch.baddbmm(bias, x, self.parameters[f"{name}.weight"][:models])
                outputs.append(x.requires_grad_())
            else:
                x = layer.forward(x)

        def backward(loss: Tensor) -> list[Gradient]:
            gradients: list[Gradient] = []
            for layer_input, error in zip(inputs, _gradients(loss, outputs), strict=True):
                gradients += [Product(layer_input.mT, error), error.sum(1)]
            return gradients

        return x, backward

    def view(self, stacked: Sequence[Tensor], model: int) -> State:
        return {name: tensor.t() for name, tensor in super().view(stacked, model).items()}


class MappedStack(Stack):
    """Any module without buffers or randomness, through `torch.func.vmap`."""

    def __init__(self, module: nn.Module, starts: Sequence[State]) -> None:
        super().__init__(module, starts)
        stacked = {name: torch.stack([start[name] for start in starts]) for name in starts[0]}
        self.parameters = {name: stacked.pop(name) for name in self.names}
        self.frozen = stacked
        self.mapped = vmap(lambda state, x: in_training(functional_call(module, state, (x,))))

    def forward(self, x: Tensor) -> tuple[Tensor, Backward]:
        active = {name: p[: len(x)].requires_grad_() for name, p in self.parameters.items()}
        frozen = {name: tensor[: len(x)] for name, tensor in self.frozen.items()}
        return self.mapped(active | frozen, x), lambda loss: _gradients(loss, [*active.values()])


class SingleStack(Stack):
    """One model, run as the module itself: for BatchNorm, dropout and convolutions on a CPU."""

    takes_padding = False

    def __init__(self, module: nn.Module, starts: Sequence[State]) -> None:
        super().__init__(module, starts)
        (start,) = starts
        module.load_state_dict(start)
        weighted = [layer for layer in module.modules() if list(layer.parameters(recurse=False))]
        self.hidden = [layer for layer in weighted[1:] if isinstance(layer, nn.Linear)]
        self.leaves = [module.get_parameter(name) for name in self.names]
        self.parameters = {name: module.get_parameter(name).detach()[None] for name in self.names}

    def forward(self, x: Tensor) -> tuple[Tensor, Backward]:
        with ExitStack() as hooks:
            for layer in self.hidden:
                hook = layer.register_forward_pre_hook(lambda _, fed: self.dropout(fed[0][None])[0])
                hooks.enter_context(hook)
            logits = in_training(self.module(x[0]))[None]
        return logits, lambda loss: [g[None] for g in _gradients(loss, self.leaves)]

    def state(self, model: int) -> State:
        return {
            name: tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in self.module.state_dict().items()
        }
