"""The architectures that a checkpoint's names and shapes allow, the most usual first.

Weights do not say which activation was used, so there are several, and the data decides.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice, product

from torch import nn

from fuaudit.errors import InputError, pick, some
from fuaudit.models.architecture import Architecture
from fuaudit.models.builtin import Activation, TextClassifier, flat_text
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.convnets import convnets
from fuaudit.models.layers import BATCH_NORM, Layer, Step, chained, layers_of, orders_of
from fuaudit.models.loading import COUNTER
from fuaudit.models.outputs import TwoClasses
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
# VGG and AlexNet are plain chains too, but pool in their own ways.
FEWEST_IN_TORCHVISION = 5
_NO_MLP = re.compile(r"attention|attn", re.IGNORECASE)


def infer(checkpoint: Checkpoint, activation: str | None = None) -> list[Architecture]:
    """Empty if the checkpoint is of no known kind."""
    activations = ACTIVATIONS
    if activation:
        activations = {activation: pick(ACTIVATIONS, activation.lower(), "activation")}
    checkpoint = checkpoint.folded()
    layers = layers_of(checkpoint)
    if found := _text(checkpoint):
        return found
    if all(tensor.ndim <= 2 for tensor in checkpoint.tensors.values()):
        return list(_mlps(checkpoint, layers, activations))
    found = convnets(layers, activations)
    if found and sum(layer.is_convolution for layer in layers) < FEWEST_IN_TORCHVISION:
        return found
    return list(infer_torchvision(checkpoint)) or found


def _text(checkpoint: Checkpoint) -> list[Architecture]:
    tensors = checkpoint.tensors
    if set(tensors) == {"embedding.weight", "fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"}:
        vocabulary, width = tensors["embedding.weight"].shape
        hidden, inputs = tensors["fc1.weight"].shape
        words, classes = inputs // width, len(tensors["fc2.bias"])
        build = partial(flat_text, vocabulary, width, words, hidden, classes)
        return [Architecture(f"text-mlp:{hidden},{width}", build)] * (inputs > width)
    if set(tensors) != {"embedding.weight", "fc.weight", "fc.bias"}:
        return []
    sizes = (*tensors["embedding.weight"].shape, len(tensors["fc.bias"]))
    return [Architecture(f"text:{sizes[1]}", partial(TextClassifier, *sizes))]


def _mlps(
    checkpoint: Checkpoint, layers: Sequence[Layer], activations: Mapping[str, Activation]
) -> Iterator[Architecture]:
    dense = [layer for layer in layers if layer.is_dense]
    norms = [layer for layer in layers if not layer.is_dense]
    if not 0 < len(dense) <= MOST_LAYERS or any(len(norm.shape) != 1 for norm in norms):
        return
    if any(_NO_MLP.search(layer.name) for layer in layers):
        return
    for norm in norms:
        is_layer_norm = re.search(r"(?<![a-z])ln|layer_?norm", norm.name, re.IGNORECASE)
        if set(norm.tensors) - {*BATCH_NORM, COUNTER} or len(norm.tensors) < 2:
            return
        if "running_mean" not in norm.tensors and not is_layer_norm:
            raise InputError(
                f"{checkpoint.name}: layer {norm.name!r} is a LayerNorm, or a BatchNorm whose "
                "statistics are missing. Save the whole state_dict(), or give your --model."
            )
    orders = list(islice(orders_of(dense), MOST_ORDERS))
    # Numbered layers, such as fc1 and fc2, leave no doubt about their order.
    if orders and orders[0] == dense and len({re.sub(r"\d+", "", d.name) for d in dense}) == 1:
        orders = orders[:1]
    if len(dense) == 1:
        activations = {"": nn.Identity}
    norm_orders = [True, False] if norms else [True]
    plans = [(order, places) for order in orders for places in _norm_places(order, norms)]
    for name, (order, places), norm_first in product(activations, plans, norm_orders):
        placed = dict(zip(places, norms, strict=True))
        architecture = _chain(order, placed, activations[name], norm_first)
        detail = f" with {name}" * bool(name) + " before its norms" * (not norm_first)
        detail += f", in the order {' '.join(d.name for d in order)}" * (len(orders) > 1)
        detail += f", normalised after layer {some(places)}" * (len(plans) > len(orders))
        yield replace(architecture, name=architecture.name + detail)


def _norm_places(dense: Sequence[Layer], norms: Sequence[Layer]) -> list[tuple[int, ...]]:
    """Which layer each norm follows, where 0 is the input. Equal widths leave a choice."""
    widths = [layer.shape[1] for layer in dense]
    norm_widths = [norm.shape[0] for norm in norms]
    fitting = [at for at, width in enumerate(widths) if width in norm_widths]
    tried = (places[::-1] for places in islice(combinations(fitting[::-1], len(norms)), 10_000))
    found = [places for places in tried if [widths[at] for at in places] == norm_widths]
    return found[:MOST_ORDERS]


def _chain(
    dense: Sequence[Layer], norms: Mapping[int, Layer], activation: Activation, norm_first: bool
) -> Architecture:
    steps: list[Layer | Activation] = [norms[0]] if 0 in norms else []
    for at, layer in enumerate(dense[:-1], 1):
        norm = [norms[at]] if at in norms else []
        steps += [layer, *norm, activation] if norm_first else [layer, activation, *norm]
    steps += [dense[-1], TwoClasses] if dense[-1].shape[0] == 1 else [dense[-1]]

    built: list[Step] = [(s, s.build) if isinstance(s, Layer) else (None, s) for s in steps]
    widths = "-".join(map(str, [dense[0].shape[1], *(layer.shape[0] for layer in dense)]))
    return chained(f"mlp {widths}", [(None, nn.Flatten), *built])
