"""A checkpoint's tensors as layers, and a chain of those as an architecture."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

from torch import nn

from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.loading import COUNTER
from fuaudit.models.naming import natural
from fuaudit.models.state import State

BATCH_NORM = ("weight", "bias", "running_mean", "running_var")
# Limits the search for the layers' order. Many layers of one width allow too many orders to try.
MOST_STEPS = 2000

Builder = Callable[[], nn.Module]


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    tensors: State

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensors.get("weight", next(iter(self.tensors.values()))).shape)

    @property
    def is_dense(self) -> bool:
        return len(self.shape) == 2 and self._is_plain

    @property
    def is_convolution(self) -> bool:
        return len(self.shape) == 4 and self._is_plain

    @property
    def _is_plain(self) -> bool:
        return set(self.tensors) in ({"weight"}, {"weight", "bias"})

    def build(self) -> nn.Module:
        """As a layer of an MLP."""
        if self.is_dense:
            return nn.Linear(self.shape[1], self.shape[0], bias="bias" in self.tensors)
        if "running_mean" in self.tensors:
            return nn.BatchNorm1d(self.shape[0], affine="weight" in self.tensors)
        return nn.LayerNorm(self.shape[0])


Step = tuple[Layer | None, Builder]
"""A module, and the layer whose tensors it takes, if any."""


def layers_of(checkpoint: Checkpoint) -> list[Layer]:
    if not checkpoint.is_named:
        return _listed_layers(checkpoint)
    groups: dict[str, State] = {}
    for name in sorted(checkpoint.tensors, key=natural):
        layer, _, kind = name.rpartition(".")
        groups.setdefault(layer, {})[kind] = checkpoint.tensors[name]
    return [Layer(name, tensors) for name, tensors in groups.items()]


def _listed_layers(checkpoint: Checkpoint) -> list[Layer]:
    """An unnamed list: each weight is followed by its bias, then by any BatchNorm."""
    tensors = [tensor for tensor in checkpoint.tensors.values() if tensor.ndim]
    starts = [at for at, tensor in enumerate(tensors) if tensor.ndim > 1]
    layers = []
    for start, end in pairwise([*starts, len(tensors)]):
        weight, *rest = tensors[start:end]
        named = {"weight": weight} | ({"bias": rest.pop(0)} if len(rest) % 2 else {})
        layers.append(Layer(f"layer{start}", named))
        if rest:
            layers.append(Layer(f"bn{start}", dict(zip(BATCH_NORM, rest, strict=False))))
    return layers


def orders_of(layers: Sequence[Layer]) -> Iterator[list[Layer]]:
    """The orders in which each layer's output size is the next one's input size."""
    steps, sizes = count(), {layer: layer.shape[:2] for layer in layers}

    def extend(chain: list[Layer], rest: list[Layer]) -> Iterator[list[Layer]]:
        if not rest:
            yield chain
        outputs = Counter(sizes[layer][0] for layer in rest)
        # A layer that no other can feed must come first.
        unfed = [a for a in rest if outputs[sizes[a][1]] == (sizes[a][0] == sizes[a][1])]
        for layer in unfed if len(unfed) == 1 else () if unfed else rest:
            if (not chain or sizes[chain[-1]][0] == sizes[layer][1]) and next(steps) < MOST_STEPS:
                yield from extend([*chain, layer], [other for other in rest if other is not layer])

    return extend([], [*layers])


def chained(name: str, steps: Sequence[Step]) -> Architecture:
    """A `Sequential` of the steps, which knows each tensor's name in the checkpoint."""
    builders, saved = {}, {}
    for at, (layer, build) in enumerate(steps):
        module = layer.name.replace(".", "_") or "fc" if layer else f"step-{at}"
        builders[module] = build
        if layer:
            for kind in (*BATCH_NORM, COUNTER):
                saved[f"{layer.name}.{kind}".lstrip(".")] = f"{module}.{kind}"

    def sequential() -> nn.Module:
        return nn.Sequential(OrderedDict({key: build() for key, build in builders.items()}))

    return Architecture(name, sequential, saved)
