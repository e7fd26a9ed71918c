"""Plain convolutional networks: some convolutions, each with or without BatchNorm, then dense
layers. Their weights say nothing of padding or pooling, so the usual ways are all offered."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from torch import nn

from fuaudit.models.architecture import Architecture
from fuaudit.models.builtin import Activation
from fuaudit.models.layers import Layer, Step, chained, orders_of
from fuaudit.models.outputs import TwoClasses

MOST_CONVOLUTIONS = 16
# Each way of shrinking the image: its pool, and after every how many convolutions. 0 is the last.
WAYS: dict[str, tuple[type[nn.MaxPool2d | nn.AvgPool2d] | None, int]] = {
    "max-pooling": (nn.MaxPool2d, 1),
    "strides": (None, 1),
    "average pooling": (nn.AvgPool2d, 1),
    "max-pooling after every second convolution": (nn.MaxPool2d, 2),
    "max-pooling after the last convolution": (nn.MaxPool2d, 0),
}


def convnets(
    layers: Sequence[Layer], activations: Mapping[str, Activation]
) -> Iterator[Architecture]:
    convolutions = [layer for layer in layers if layer.is_convolution]
    dense = [layer for layer in layers if layer.is_dense]
    norms = [layer for layer in layers if "running_mean" in layer.tensors]
    if len(layers) != len(convolutions) + len(dense) + len(norms) or not dense:
        return
    if not 0 < len(convolutions) <= MOST_CONVOLUTIONS:
        return
    convolutions, dense = next(orders_of(convolutions), []), next(orders_of(dense), [])
    depths = [layer.shape[0] for layer in convolutions]
    if not (convolutions and dense) or dense[0].shape[1] % depths[-1]:
        return
    if norms and [norm.shape for norm in norms] != [(depth,) for depth in depths]:
        return
    widths = ",".join(map(str, [*depths, *(layer.shape[0] for layer in dense[:-1])]))
    ways: dict[tuple[Any, ...], str] = {}
    for way, (pool, every) in WAYS.items():
        shrinks = [(at + 1) % (every or len(depths)) == 0 for at in range(len(depths))]
        ways.setdefault((pool, *shrinks), way)
    for (pool, *shrinks), pads, name in product(ways, (True, False), activations):
        steps: list[Step] = []
        for at, (layer, shrink) in enumerate(zip(convolutions, shrinks, strict=True)):
            steps.append((layer, partial(_convolution, layer, 1 + (shrink and not pool), pads)))
            if norms:
                affine = "weight" in norms[at].tensors
                steps.append((norms[at], partial(nn.BatchNorm2d, depths[at], affine=affine)))
            after: list[Step] = [(None, activations[name])]
            after += [(None, partial(pool, 2))] if pool and shrink else []
            # For a ReLU, pooling first gives the same function at a quarter of the work.
            steps += after[::-1] if (activations[name], pool) == (nn.ReLU, nn.MaxPool2d) else after
        if dense[0].shape[1] == depths[-1]:
            steps.append((None, partial(nn.AdaptiveAvgPool2d, 1)))
        steps.append((None, nn.Flatten))
        for layer in dense:
            steps += [(layer, layer.build), (None, activations[name])]
        steps[-1:] = [(None, TwoClasses)] * (dense[-1].shape[0] == 1)
        way = ways[pool, *shrinks] + ", without padding" * (not pads)
        yield chained(f"cnn:{widths} with {name} and {way}", steps)


def _convolution(layer: Layer, stride: int, pads: bool) -> nn.Module:
    outputs, inputs, height, width = layer.shape
    padding = (height // 2, width // 2) if pads else 0
    return nn.Conv2d(
        inputs, outputs, (height, width), stride, padding, bias="bias" in layer.tensors
    )
