"""The models that `train` offers."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal

from torch import Tensor, nn

from fuaudit.data.words import VOCABULARY
from fuaudit.errors import InputError, pick
from fuaudit.models.architecture import Architecture
from fuaudit.models.vision import torchvision_model

Shape = tuple[int, ...]
Activation = Callable[[], nn.Module]
MOST_WIDTH = 1 << 16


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
    _need_images("cnn", shape, shrink)
    depths = [shape[0], *channels]
    flat = depths[-1] * (shape[1] // shrink) * (shape[2] // shrink)
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for depth, (inputs, outputs) in enumerate(pairwise(depths), 1):
        layers[f"conv{depth}"] = nn.Conv2d(inputs, outputs, 3, padding=1)
        # Pooling before the ReLU gives the same function at a quarter of the work.
        layers.update({f"pool{depth}": nn.MaxPool2d(2), f"act{depth}": nn.ReLU()})
    layers.update(flatten=nn.Flatten(), fc1=nn.Linear(flat, hidden), act=nn.ReLU())
    layers["fc2"] = nn.Linear(hidden, classes)
    return nn.Sequential(layers)


class TextClassifier(nn.Module):
    """The mean embedding of a text's words, then a dense layer. Word 0 is padding."""

    def __init__(self, vocabulary: int, width: int, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.fc = nn.Linear(width, classes)

    def forward(self, words: Tensor) -> Tensor:
        real = (words != 0)[..., None]
        logits: Tensor = self.fc((self.embedding(words) * real).sum(1) / real.sum(1).clamp_min(1))
        return logits


def text(shape: Shape, classes: int, widths: Sequence[int]) -> nn.Module:
    return TextClassifier(VOCABULARY, widths[0], classes)


def flat_text(vocabulary: int, width: int, words: int, hidden: int, classes: int) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(embedding=nn.Embedding(vocabulary, width))
    nn.init.normal_(layers["embedding"].get_parameter("weight"), std=0.1)
    layers.update(mlp((words, width), classes, [hidden]).named_children())
    return nn.Sequential(layers)


def text_mlp(shape: Shape, classes: int, widths: Sequence[int]) -> nn.Module:
    return flat_text(VOCABULARY, (*widths, 16)[1], shape[0], widths[0], classes)


def _from_torchvision(name: str, shape: Shape, classes: int, widths: Sequence[int]) -> nn.Module:
    _need_images(name, shape, 1)
    if shape[0] not in (1, 3):
        raise InputError(f"{name} takes grey or RGB images, not {shape[0]} channels. Use cnn.")
    return torchvision_model(name, classes)


def _need_images(name: str, shape: Shape, smallest: int) -> None:
    if len(shape) != 3 or min(shape[1:]) < smallest:
        raise InputError(
            f"The {name} model needs images of at least {smallest} by {smallest} pixels, but the "
            f"records have the shape {shape}. Use --model mlp."
        )


@dataclass(frozen=True)
class Builtin:
    summary: str
    build: Callable[[Shape, int, Sequence[int]], nn.Module]
    widths: tuple[int, ...]
    optimizer: Literal["sgd", "adam", "adamw"]
    lr: float


MODELS = {
    "mlp": Builtin("ReLU network; mlp:256,128 sets the hidden widths", mlp, (128,), "sgd", 0.3),
    "cnn": Builtin(
        "Two convolutions and a hidden layer; cnn:16,32,64 sets their widths",
        cnn,
        (16, 32, 64),
        "sgd",
        0.1,
    ),
    "resnet18": Builtin(
        "ResNet-18, as in torchvision", partial(_from_torchvision, "resnet18"), (), "sgd", 0.05
    ),
    "vit-b16": Builtin(
        "ViT-B/16, as in torchvision, on images resized to 224 pixels",
        partial(_from_torchvision, "vit_b_16"),
        (),
        "adamw",
        1e-4,
    ),
    "text": Builtin(
        "Mean word embedding, for a text column; text:32 sets its width", text, (32,), "adam", 0.02
    ),
    "text-mlp": Builtin(
        "Each word's embedding, then a hidden layer; text-mlp:128,16 sets their widths",
        text_mlp,
        (128, 16),
        "adam",
        0.003,
    ),
}


def builtin(spec: str, shape: Shape, classes: int) -> Architecture:
    """The model that `NAME[:WIDTH,...]` describes, for records of this shape."""
    name, _, argument = spec.partition(":")
    model = pick(MODELS, name, "model")
    words = argument.split(",") if argument else []
    if not all(word.strip().isdecimal() and 0 < int(word) <= MOST_WIDTH for word in words):
        raise InputError(f"--model {spec}: widths go from 1 to {MOST_WIDTH}, as in mlp:64,32.")
    widths = tuple(map(int, words)) or model.widths
    return Architecture(spec, partial(model.build, shape, classes, widths))
