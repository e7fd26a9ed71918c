"""Each record's gradient at a layer, as two factors: the input and the backpropagated error."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from fuaudit.arrays import Rows
from fuaudit.models.state import State
from fuaudit.simulation.engine.engine import Engine

Layer = nn.Linear | nn.Conv2d
Factors = tuple[Tensor, Tensor]
"""Inputs `[records, places, inputs + 1]` and errors `[records, places, outputs]`."""
WIDEST = 3200


def plain_layers(engine: Engine) -> dict[str, Layer]:
    """The trained layers that are one matrix product."""
    return {
        name: layer
        for name, layer in engine.module.named_modules()
        if type(layer) is nn.Linear
        or (type(layer) is nn.Conv2d and layer.groups == 1 and not isinstance(layer.padding, str))
        if layer.weight.requires_grad
    }


def telling_layers(engine: Engine) -> dict[str, Layer]:
    """The first two and last two plain layers whose covariance is small enough to invert."""
    layers = [
        (name, layer)
        for name, layer in plain_layers(engine).items()
        if max(layer.weight[0].numel(), len(layer.weight)) <= WIDEST
    ]
    return dict(layers[:2] + layers[-2:])


def as_matrix(state: State, name: str) -> Tensor:
    """A layer's weights, with its bias as the last column."""
    prefix = f"{name}." * bool(name)
    weight = state[f"{prefix}weight"].flatten(1)
    return torch.cat([weight, state.get(f"{prefix}bias", weight[:, 0] * 0)[:, None]], 1)


def factors(
    engine: Engine, state: State, layers: Sequence[Layer], rows: Rows
) -> Iterator[list[Factors]]:
    """Each layer's factors, batch by batch. The objective is minus the margin, whose gradient has
    the direction of the loss's but does not vanish on well-fitted records."""
    engine.module.load_state_dict(state)
    engine.module.eval()
    passed: dict[Layer, Factors] = {}

    def keep(layer: Layer, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        passed[layer] = inputs[0].detach(), output
        return output.clone()  # The next layer may work in place.

    size = max(min(8, engine.batch_size), engine.batch_size // 2)
    for batch in torch.as_tensor(rows, device=engine.device).tensor_split(-(-len(rows) // size)):
        with ExitStack() as hooks, torch.enable_grad():
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(partial(keep, layer)))
            logits, labels = engine.module(engine.records.x[batch]), engine.records.y[batch, None]
            others = logits.scatter(1, labels, -torch.inf).logsumexp(1)
            objective = (others - logits.gather(1, labels)[:, 0]).sum()
            outputs = [output for _, output in passed.values()]
            found = outputs and torch.autograd.grad(objective, outputs, materialize_grads=True)
        errors = dict(zip(passed, found, strict=True))
        yield [
            _by_place(layer, passed[layer][0], errors[layer], len(batch))
            if layer in passed and len(errors[layer]) == len(batch)
            else _unused(layer, len(batch))
            for layer in layers
        ]


def _by_place(layer: Layer, inputs: Tensor, errors: Tensor, records: int) -> Factors:
    if isinstance(layer, nn.Conv2d):
        # Views and one copy, which is several times as fast as `functional.unfold`.
        down, across = map(int, layer.padding)
        inputs = nn.functional.pad(inputs, (across, across, down, down))
        windows = zip((2, 3), layer.kernel_size, layer.dilation, layer.stride, strict=True)
        for axis, size, apart, stride in windows:
            inputs = inputs.unfold(axis, (size - 1) * apart + 1, stride)[..., ::apart]
        inputs, errors = inputs.permute(0, 2, 3, 1, 4, 5), errors.flatten(2).mT
    errors = errors.reshape(records, -1, errors.shape[-1])
    extended = inputs.new_empty(*errors.shape[:2], layer.weight[0].numel() + 1)
    extended[..., :-1].view(inputs.shape).copy_(inputs)
    extended[..., -1] = float(layer.bias is not None)
    return extended, errors


def _unused(layer: Layer, records: int) -> Factors:
    outputs, inputs = layer.weight.flatten(1).shape
    zeros = layer.weight.new_zeros
    return zeros(records, 1, inputs + 1), zeros(records, 1, outputs)


def norms(of_layer: Factors) -> Tensor:
    inputs, errors = of_layer
    if inputs.shape[1] ** 2 < inputs.shape[2] * errors.shape[2]:
        return (inputs @ inputs.mT * (errors @ errors.mT)).sum((1, 2)).clamp_min(0).sqrt()
    return (errors.mT @ inputs).square().sum((1, 2)).sqrt()
