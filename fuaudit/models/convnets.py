"""Plain convolutional networks: some convolutions, each with or without BatchNorm, then dense
layers. Their weights say nothing of padding, pooling or activations. So the common designs are
tried first, then the neighbours of the one that predicts the data best."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, product
from typing import NamedTuple

from torch import nn

from fuaudit.errors import some
from fuaudit.models.architecture import Architecture
from fuaudit.models.builtin import Activation
from fuaudit.models.layers import Builder, Layer, Step, chained, orders_of
from fuaudit.models.outputs import TwoClasses

MOST_CONVOLUTIONS = 16
# Limits on the designs whose output size is computed, and on those kept as fitting the images.
MOST_MEASURED, MOST_FITTING = 50_000, 32
MAX, AVERAGE, WIDE = "max-pooling", "average pooling", "3x3 max-pooling"
STRIDE, NONE = "strides", "none"
POOLS: dict[str, Builder] = {
    MAX: partial(nn.MaxPool2d, 2),
    AVERAGE: partial(nn.AvgPool2d, 2),
    WIDE: partial(nn.MaxPool2d, 3, 2, 1),
}


class Design(NamedTuple):
    shrinks: tuple[str, ...]
    """How each convolution halves the image, if it does."""
    paddings: tuple[int, ...]
    activation: str
    head_activation: str
    norm_first: bool = True

    def activated(self, activation: str, head_activation: str) -> "Design":
        return self._replace(activation=activation, head_activation=head_activation)


@dataclass(frozen=True)
class _Weights:
    convolutions: Sequence[Layer]
    norms: Sequence[Layer]
    dense: Sequence[Layer]
    activations: Mapping[str, Activation]

    @property
    def same(self) -> tuple[int, ...]:
        """The paddings that keep the image's size."""
        return tuple(layer.shape[2] // 2 for layer in self.convolutions)

    @property
    def pools_globally(self) -> bool:
        return self.dense[0].shape[1] == self.convolutions[-1].shape[0]

    def usual(self) -> Iterator[Design]:
        count = len(self.convolutions)
        shrinks = [(way,) * count for way in (MAX, STRIDE, AVERAGE)]
        shrinks += [((NONE, MAX) * count)[:count], (NONE,) * (count - 1) + (MAX,)]
        designs = product(shrinks, (self.same, (0,) * count), self.activations)
        return iter(dict.fromkeys(Design(*design, design[-1]) for design in designs))

    def near(self, design: Design, shape: tuple[int, ...]) -> Iterator[Architecture]:
        """The neighbours of a design: any padding and pooling that fits, or one other change."""
        if len(shape) != 3:
            return
        usual = next(iter(self.activations))
        others = [
            design._replace(shrinks=shrinks, paddings=paddings)
            for shrinks, paddings in self._fitting(shape[1:])
        ]
        # An unusual activation may only have made up for a wrong design.
        others[:0] = [other.activated(usual, usual) for other in (design, *others)]
        has_head = len(self.dense) > 1
        for name, norm_first in product(self.activations, (True, False)[: 1 + bool(self.norms)]):
            others.append(design.activated(name, name)._replace(norm_first=norm_first))
        for name, head in product((usual, design.activation), [*self.activations, NONE] * has_head):
            others.append(design.activated(name, head))
        yield from (self.built(other) for other in dict.fromkeys(others) if other != design)

    def _fitting(self, sides: tuple[int, ...]) -> list[tuple[tuple[str, ...], tuple[int, ...]]]:
        """The (shrinks, paddings) that fit these image sides. One kind of pooling comes first."""
        choices = [
            [*product((MAX, NONE, STRIDE, AVERAGE, WIDE), dict.fromkeys((same, 0, min(1, same))))]
            for same in self.same
        ]
        found = []
        for chosen in islice(product(*choices), MOST_MEASURED):
            height, width = sides
            for layer, (shrink, padding) in zip(self.convolutions, chosen, strict=True):
                height = _side(height, layer.shape[2], shrink, padding)
                width = _side(width, layer.shape[3], shrink, padding)
            places = self.dense[0].shape[1] // self.convolutions[-1].shape[0]
            if min(height, width) > 0 and (self.pools_globally or height * width == places):
                shrinks, paddings = zip(*chosen, strict=True)
                found.append((shrinks, paddings))
        found.sort(key=lambda pair: (len({*pair[0]} - {NONE}), len({*pair[0]} - {NONE, MAX})))
        return found[:MOST_FITTING]

    def built(self, design: Design) -> Architecture:
        steps: list[Step] = []
        activation = self.activations[design.activation]
        for at, (layer, shrink) in enumerate(zip(self.convolutions, design.shrinks, strict=True)):
            stride = 1 + (shrink == STRIDE)
            steps.append((layer, partial(_convolution, layer, stride, design.paddings[at])))
            norm: list[Step] = [(bn, partial(_batch_norm, bn)) for bn in self.norms[at : at + 1]]
            pool: list[Step] = [(None, POOLS[shrink])] if shrink in POOLS else []
            if not design.norm_first:
                steps += [(None, activation), *norm, *pool]
            elif (activation, shrink) == (nn.ReLU, MAX):
                # Pooling first gives the same function at a quarter of the work.
                steps += [*norm, *pool, (None, activation)]
            else:
                steps += [*norm, (None, activation), *pool]
        steps += [(None, partial(nn.AdaptiveAvgPool2d, 1))] * self.pools_globally
        steps.append((None, nn.Flatten))
        head_activation = self.activations.get(design.head_activation, nn.Identity)
        for layer in self.dense:
            steps += [(layer, layer.build), (None, head_activation)]
        steps[-1:] = [(None, TwoClasses)] * (self.dense[-1].shape[0] == 1)
        return replace(chained(self._name(design), steps), neighbours=partial(self.near, design))

    def _name(self, design: Design) -> str:
        widths = ",".join(str(layer.shape[0]) for layer in (*self.convolutions, *self.dense[:-1]))
        is_uniform = len({*design.shrinks}) == 1
        shrinks = design.shrinks[0] if is_uniform else f"({some(design.shrinks, 16)})"
        name = f"cnn:{widths} with {design.activation}"
        name += " before its norms" * (not design.norm_first)
        name += f" and {'no pooling' if shrinks == NONE else shrinks}"
        if design.paddings != self.same:
            padded = f", padded by {some(design.paddings, 16)}"
            name += padded if any(design.paddings) else ", without padding"
        head_differs = len(self.dense) > 1 and design.head_activation != design.activation
        return name + f", and {design.head_activation} between its dense layers" * head_differs


def convnets(layers: Sequence[Layer], activations: Mapping[str, Activation]) -> list[Architecture]:
    convolutions = [layer for layer in layers if layer.is_convolution]
    dense = [layer for layer in layers if layer.is_dense]
    norms = [layer for layer in layers if "running_mean" in layer.tensors]
    if len(layers) != len(convolutions) + len(dense) + len(norms) or not dense:
        return []
    is_square = all(layer.shape[2] == layer.shape[3] for layer in convolutions)
    if not 0 < len(convolutions) <= MOST_CONVOLUTIONS or not is_square:
        return []
    convolutions, dense = next(orders_of(convolutions), []), next(orders_of(dense), [])
    depths = [layer.shape[:1] for layer in convolutions]
    if not (convolutions and dense) or dense[0].shape[1] % depths[-1][0]:
        return []
    if norms and [norm.shape for norm in norms] != depths:
        return []
    weights = _Weights(convolutions, norms, dense, activations)
    return [weights.built(design) for design in weights.usual()]


def _side(side: int, kernel: int, shrink: str, padding: int) -> int:
    side = max(0, side + 2 * padding - kernel + 1) if side else 0
    return side if shrink == NONE else (side + (shrink in (STRIDE, WIDE))) // 2


def _convolution(layer: Layer, stride: int, padding: int) -> nn.Module:
    outputs, inputs, size, _ = layer.shape
    return nn.Conv2d(inputs, outputs, size, stride, padding, bias="bias" in layer.tensors)


def _batch_norm(layer: Layer) -> nn.Module:
    return nn.BatchNorm2d(layer.shape[0], affine="weight" in layer.tensors)
