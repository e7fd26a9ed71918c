"""Image classifiers from torchvision and timm. Nothing here downloads weights."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fuaudit.errors import InputError, extra
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.loading import misfits, named_as
from fuaudit.models.state import State

HEADS = ("fc", "head", "heads.head", *(f"classifier.{at}" for at in range(6, -1, -1)), "classifier")
NEAREST = 6
# Opacus converts BatchNorm to 32 groups, and federated-learning papers mostly use 2.
GROUP_NORMS = {"groups": (32, 2, 1, 4, 8, 16), "channels a group": (16, 8, 4)}


def torchvision_model(name: str, classes: int, **options: Any) -> nn.Module:
    from torchvision import models

    if name not in models.list_models(models):
        raise InputError(f"torchvision has no classifier {name!r}. Try resnet18 or vit_b_16.")
    if name in ("googlenet", "inception_v3"):
        options = {"init_weights": True} | options
    module: nn.Module = models.get_model(name, **{"num_classes": classes} | options)
    module.register_forward_pre_hook(_fit_images)
    return module


def timm_model(name: str, classes: int, **options: Any) -> nn.Module:
    timm = extra("timm", "timm", f"timm:{name}")
    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}. timm.list_models() names them.")
    options.setdefault("num_classes", classes)
    module: nn.Module = timm.create_model(name, **options)
    return module


def _fit_images(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Grey images fill three channels, and a vision transformer gets the size that it needs."""
    (images,) = inputs
    stem = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    size = getattr(module, "image_size", None)
    if size and images.shape[2:] != (size, size):
        images = nn.functional.interpolate(images, (size, size), mode="bilinear", antialias=True)
    return images.expand(-1, stem.in_channels, -1, -1)


def head_shape(checkpoint: Checkpoint) -> tuple[int, int]:
    """The classes and the inputs of the last layer."""
    tensors = checkpoint.tensors
    heads = [tensors[f"{name}.weight"] for name in HEADS if f"{name}.weight" in tensors]
    head = next((t for t in [*heads, *reversed(tensors.values())] if t.ndim > 1), torch.ones(1, 1))
    return head.shape[0], head.shape[1]


def torchvision_variants(name: str, checkpoint: Checkpoint) -> list[Architecture]:
    """The model as the checkpoint has it: its classes, image size and any usual change of stem."""
    tensors, options = checkpoint.tensors, {}
    if "encoder.pos_embedding" in tensors and "conv_proj.weight" in tensors:
        patches = math.isqrt(tensors["encoder.pos_embedding"].shape[1] - 1)
        options["image_size"] = patches * tensors["conv_proj.weight"].shape[-1]
    changes: dict[str, dict[str, Any]] = {"": {}}
    if name in ("googlenet", "inception_v3"):
        options["aux_logits"] = any(key.lower().startswith("aux") for key in tensors)
        # Loading the pretrained weights switches it on, and it has no tensor.
        changes[", with transform_input"] = {"transform_input": True}
    has_statistics = any("running_" in key for key in tensors) or not checkpoint.is_named
    if "resn" in name and not has_statistics:
        changes = {}
        for unit, counts in GROUP_NORMS.items():
            for count in counts:
                change = f", with GroupNorm of {count} {unit} in place of BatchNorm"
                changes[change] = {"norm_layer": partial(_group_norm, count, unit)}
    build = partial(torchvision_model, name, head_shape(checkpoint)[0], **options)
    variants = []
    for change, more in changes.items():
        plain = Architecture(f"torchvision:{name}{change}", partial(build, **more))
        variants += _with_stem(plain, name, tensors)
    return variants


def _group_norm(count: int, unit: str, channels: int) -> nn.Module:
    groups = count if unit == "groups" else channels // count
    return nn.GroupNorm(math.gcd(groups, channels), channels)


def _with_stem(plain: Architecture, name: str, tensors: State) -> list[Architecture]:
    stem = tensors.get("conv1.weight", tensors.get("arr_0", torch.ones(0)))
    if "resn" not in name or stem.ndim != 4 or stem.shape[1:] == (3, 7, 7):
        return [plain]

    def restem(stride: int, pools: bool, module: Any) -> None:
        outputs, inputs, size, _ = stem.shape
        module.conv1 = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        module.maxpool = module.maxpool if pools else nn.Identity()

    return [
        Architecture(
            f"{plain.name}, with a stem of stride {stride} and {'a' if pools else 'no'} max-pool",
            plain.then(partial(restem, stride, pools)).build,
        )
        for stride, pools in ([(2, True)] if stem.shape[-1] == 7 else [(1, False), (1, True)])
    ]


def infer_torchvision(checkpoint: Checkpoint) -> Iterator[Architecture]:
    """Tries only the models nearest in size, and builds them without memory."""
    from torchvision import models

    classes, inputs = head_shape(checkpoint)
    size = sum(t.numel() for t in checkpoint.tensors.values()) + (1000 - classes) * (inputs + 1)

    def gap(name: str) -> float:
        return abs(math.log(models.get_model_weights(name).DEFAULT.meta["num_params"] / size))

    for name in sorted(models.list_models(models), key=gap)[:NEAREST]:
        variants = torchvision_variants(name, checkpoint)
        try:
            # RegNet works out its widths with tensors, which must then be real.
            with torch.device("cpu" if name.startswith("regnet") else "meta"):
                expected = variants[0].seeded(0).state_dict(keep_vars=True)
            if not misfits(expected, named_as(expected, checkpoint, {})):
                yield from variants
        except (InputError, TypeError, AssertionError):
            continue
