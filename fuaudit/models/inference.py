"""The architectures that a checkpoint's names and shapes allow, the most usual first.

Weights do not say which activation was used, so there are several, and the data decides.
"""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice, product

from torch import nn

from fuaudit.errors import InputError, pick, some
from fuaudit.models.architecture import Architecture
from fuaudit.models.builtin import Activation, TextClassifier, convolutional, flat_text
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.loading import COUNTER
from fuaudit.models.naming import natural
from fuaudit.models.outputs import TwoClasses
from fuaudit.models.state import State
from fuaudit.models.vision import infer_torchvision

ACTIVATIONS: dict[str, Activation] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky-relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "sigmoid": nn.Sigmoid,
}
MOST_ORDERS = 6
MOST_LAYERS = 64
_BATCH_NORM = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True, eq=False)
class _Layer:
    name: str
    tensors: State

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensors.get("weight", next(iter(self.tensors.values()))).shape)

    @property
    def is_dense(self) -> bool:
        return len(self.shape) == 2 and set(self.tensors) in ({"weight"}, {"weight", "bias"})

    def build(self) -> nn.Module:
        if self.is_dense:
            return nn.Linear(self.shape[1], self.shape[0], bias="bias" in self.tensors)
        if "running_mean" in self.tensors:
            return nn.BatchNorm1d(self.shape[0], affine="weight" in self.tensors)
        return nn.LayerNorm(self.shape[0])


def infer(checkpoint: Checkpoint, activation: str | None = None) -> list[Architecture]:
    """Empty if the checkpoint is of no known kind."""
    activations = ACTIVATIONS
    if activation:
        activations = {activation: pick(ACTIVATIONS, activation.lower(), "activation")}
    layers = _named_layers(checkpoint) if checkpoint.is_named else _listed_layers(checkpoint)
    if found := _text(checkpoint) or _cnn(layers, activations, checkpoint.is_named):
        return found
    if any(tensor.ndim > 2 for tensor in checkpoint.tensors.values()):
        return list(infer_torchvision(checkpoint))
    return list(_mlps(checkpoint, layers, activations))


def _named_layers(checkpoint: Checkpoint) -> list[_Layer]:
    groups: dict[str, State] = {}
    for name in sorted(checkpoint.tensors, key=natural):
        layer, _, kind = name.rpartition(".")
        groups.setdefault(layer, {})[kind] = checkpoint.tensors[name]
    return [_Layer(name, tensors) for name, tensors in groups.items()]


def _listed_layers(checkpoint: Checkpoint) -> list[_Layer]:
    """An unnamed list: each weight is followed by its bias, then by any BatchNorm."""
    tensors = [tensor for tensor in checkpoint.tensors.values() if tensor.ndim]
    starts = [at for at, tensor in enumerate(tensors) if tensor.ndim > 1]
    layers = []
    for start, end in zip(starts, [*starts[1:], len(tensors)], strict=True):
        weight, *rest = tensors[start:end]
        own = {"weight": weight} | ({"bias": rest.pop(0)} if len(rest) % 2 else {})
        layers.append(_Layer(f"layer{start}", own))
        if rest:
            layers.append(_Layer(f"bn{start}", dict(zip(_BATCH_NORM, rest, strict=False))))
    return layers


def _text(checkpoint: Checkpoint) -> list[Architecture]:
    tensors = checkpoint.tensors
    if set(tensors) == {"embedding.weight", "fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"}:
        (vocabulary, width), (hidden, fed) = (
            tensors[f"{k}.weight"].shape for k in ("embedding", "fc1")
        )
        build = partial(
            flat_text, vocabulary, width, fed // width, hidden, len(tensors["fc2.bias"])
        )
        return [Architecture(f"text-mlp:{hidden},{width}", build)] * (fed > width)
    if set(tensors) != {"embedding.weight", "fc.weight", "fc.bias"}:
        return []
    sizes = (*tensors["embedding.weight"].shape, len(tensors["fc.bias"]))
    return [Architecture(f"text:{sizes[1]}", partial(TextClassifier, *sizes))]


def _cnn(
    layers: Sequence[_Layer], activations: Mapping[str, Activation], is_named: bool
) -> list[Architecture]:
    convolutions, dense = layers[:-2], layers[-2:]
    names = [f"conv{at + 1}" for at in range(len(convolutions))] + ["fc1", "fc2"]
    if not (
        convolutions
        and all(layer.shape[2:] == (3, 3) for layer in convolutions)
        and all(layer.is_dense for layer in dense)
        and (not is_named or [layer.name for layer in layers] == names)
    ):
        return []
    depths = [convolutions[0].shape[1], *(layer.shape[0] for layer in convolutions)]
    sizes = [dense[0].shape[1], dense[0].shape[0], dense[1].shape[0]]
    widths = ",".join(map(str, [*depths[1:], sizes[1]]))
    return [
        Architecture(
            f"cnn:{widths} with {name} and {way}",
            partial(convolutional, depths, sizes, activation, way),
        )
        for way in ("max-pooling", "strides", "average pooling")
        for name, activation in activations.items()
        if way == "max-pooling" or name == next(iter(activations))
    ]


def _mlps(
    checkpoint: Checkpoint, layers: Sequence[_Layer], activations: Mapping[str, Activation]
) -> Iterator[Architecture]:
    dense = [layer for layer in layers if layer.is_dense]
    norms = [layer for layer in layers if not layer.is_dense]
    if not 0 < len(dense) <= MOST_LAYERS or any(len(norm.shape) != 1 for norm in norms):
        return
    for norm in norms:
        is_layer_norm = re.search(r"(?<![a-z])ln|layer_?norm", norm.name, re.IGNORECASE)
        if set(norm.tensors) - {*_BATCH_NORM, COUNTER} or len(norm.tensors) < 2:
            return
        if "running_mean" not in norm.tensors and not is_layer_norm:
            raise InputError(
                f"{checkpoint.name}: layer {norm.name!r} is a LayerNorm, or a BatchNorm whose "
                "statistics are missing. Save the whole state_dict(), or give your --model."
            )
    orders = list(islice(_orders([], dense), MOST_ORDERS))
    # Numbered layers, such as fc1 and fc2, leave no doubt about their order.
    if orders and orders[0] == dense and len({re.sub(r"\d+", "", d.name) for d in dense}) == 1:
        orders = orders[:1]
    if len(dense) == 1:
        activations = {"": nn.Identity}
    places = [True, False] if norms else [True]
    plans = [
        (order, own) for order in orders for own in islice(_norm_places(order, norms), MOST_ORDERS)
    ]
    for (name, activation), (order, own), norm_first in product(activations.items(), plans, places):
        architecture = _chain(order, dict(zip(own, norms, strict=True)), activation, norm_first)
        detail = f" with {name}" * bool(name) + " before its norms" * (not norm_first)
        detail += f", in the order {' '.join(d.name for d in order)}" * (len(orders) > 1)
        detail += f", normalised after layer {some(own)}" * (len(plans) > len(orders))
        yield replace(architecture, name=architecture.name + detail)


def _orders(chain: list[_Layer], rest: Sequence[_Layer]) -> Iterator[list[_Layer]]:
    if not rest:
        yield chain
    # A layer that no other can feed must come first. Without this the search could take forever.
    unfed = [a for a in rest if not any(b is not a and b.shape[0] == a.shape[1] for b in rest)]
    for layer in unfed if len(unfed) == 1 else () if unfed else rest:
        if not chain or chain[-1].shape[0] == layer.shape[1]:
            yield from _orders([*chain, layer], [other for other in rest if other is not layer])


def _norm_places(dense: Sequence[_Layer], norms: Sequence[_Layer]) -> Iterator[tuple[int, ...]]:
    """Which layer each norm follows, where 0 is the input. Equal widths leave a choice."""
    widths = [layer.shape[1] for layer in dense]
    fitting = [at for at, width in enumerate(widths) if any(n.shape[0] == width for n in norms)]
    for places in islice(combinations(fitting[::-1], len(norms)), 10_000):
        if all(widths[at] == norm.shape[0] for at, norm in zip(places[::-1], norms, strict=True)):
            yield places[::-1]


def _chain(
    dense: Sequence[_Layer], norms: Mapping[int, _Layer], activation: Activation, norm_first: bool
) -> Architecture:
    steps: list[_Layer | Activation] = [norms[0]] if 0 in norms else []
    for at, layer in enumerate(dense[:-1], 1):
        norm = [norms[at]] if at in norms else []
        steps += [layer, *norm, activation] if norm_first else [layer, activation, *norm]
    steps += [dense[-1], TwoClasses] if dense[-1].shape[0] == 1 else [dense[-1]]

    def own_name(at: int, step: _Layer | Activation) -> str:
        return step.name.replace(".", "_") or "fc" if isinstance(step, _Layer) else f"step-{at}"

    def build() -> nn.Module:
        built = [
            (own_name(at, s), s.build() if isinstance(s, _Layer) else s())
            for at, s in enumerate(steps)
        ]
        return nn.Sequential(OrderedDict([("flatten-input", nn.Flatten()), *built]))

    saved = {
        f"{step.name}.{kind}".lstrip("."): f"{own_name(at, step)}.{kind}"
        for at, step in enumerate(steps)
        if isinstance(step, _Layer)
        for kind in (*_BATCH_NORM, COUNTER)
    }
    widths = "-".join(map(str, [dense[0].shape[1], *(layer.shape[0] for layer in dense)]))
    return Architecture(f"mlp {widths}", build, saved)
