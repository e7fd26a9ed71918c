"""The models that `train` offers."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from torch import nn

from fuaudit.errors import InputError, pick
from fuaudit.models.architecture import Architecture

Shape = tuple[int, ...]


def mlp(shape: Shape, classes: int, widths: Sequence[int]) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    for depth, (inputs, outputs) in enumerate(pairwise([math.prod(shape), *widths, classes])):
        if depth:
            layers[f"relu{depth}"] = nn.ReLU()
        layers[f"fc{depth + 1}"] = nn.Linear(inputs, outputs)
    return nn.Sequential(layers)


def cnn(shape: Shape, classes: int, widths: Sequence[int]) -> nn.Module:
    *channels, hidden = widths
    shrink = 2 ** len(channels)
    if len(shape) != 3 or min(shape[1:]) < shrink:
        raise InputError(
            f"The cnn model needs images of at least {shrink} by {shrink} pixels, but the records "
            f"have the shape {shape}. Use --model mlp."
        )
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    depths = [shape[0], *channels]
    for depth, (inputs, outputs) in enumerate(pairwise(depths), 1):
        layers[f"conv{depth}"] = nn.Conv2d(inputs, outputs, 3, padding=1)
        # Pooling first gives the same function, and leaves the ReLU a quarter of the work.
        layers[f"pool{depth}"] = nn.MaxPool2d(2)
        layers[f"relu{depth}"] = nn.ReLU()
    layers["flatten"] = nn.Flatten()
    layers["fc1"] = nn.Linear(depths[-1] * (shape[1] // shrink) * (shape[2] // shrink), hidden)
    layers["relu"] = nn.ReLU()
    layers["fc2"] = nn.Linear(hidden, classes)
    return nn.Sequential(layers)


@dataclass(frozen=True)
class Builtin:
    summary: str
    build: Callable[[Shape, int, Sequence[int]], nn.Module]
    widths: tuple[int, ...]
    lr: float
    """The default rate for plain SGD."""


MODELS = {
    "mlp": Builtin("ReLU network; mlp:256,128 sets the hidden widths", mlp, (128,), 0.3),
    "cnn": Builtin(
        "Two convolutions and a hidden layer, for images; cnn:16,32,64 sets their widths",
        cnn,
        (16, 32, 64),
        0.1,
    ),
}


def builtin(spec: str, shape: Shape, classes: int) -> Architecture:
    """The model that `NAME[:WIDTH,...]` describes, for records of this shape."""
    name, _, argument = spec.partition(":")
    model = pick(MODELS, name, "model")
    words = argument.split(",") if argument else []
    if not all(word.strip().isdecimal() and int(word) > 0 for word in words):
        raise InputError(f"--model {spec}: widths are positive whole numbers, as in {name}:64,32.")
    widths = tuple(map(int, words)) or model.widths
    return Architecture(spec, partial(model.build, shape, classes, widths))
