"""From `--model` to an architecture."""

import copy
import re
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from fuaudit.errors import InputError
from fuaudit.models.architecture import Architecture
from fuaudit.models.builtin import MODELS, Shape, builtin
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.inference import infer
from fuaudit.models.vision import head_shape, timm_model, torchvision_model, torchvision_variants
from fuaudit.usercode import load_code, names_code, running, split_call

Model = str | nn.Module | Callable[[], nn.Module]
LIBRARIES = {"torchvision": torchvision_model, "timm": timm_model}
IN_TORCHVISION = {"resnet18": "torchvision:resnet18", "vit-b16": "torchvision:vit_b_16"}


def for_data(spec: str, shape: Shape, classes: int) -> Architecture:
    """The architecture to train on records of this shape."""
    return _named(spec, classes) or builtin(spec, shape, classes)


def for_checkpoint(
    model: Model | None, checkpoint: Checkpoint, activation: str | None = None
) -> list[Architecture]:
    """The architectures that `model` leaves possible for these weights."""
    checkpoint = checkpoint.folded()
    if isinstance(model, nn.Module):
        return [Architecture(type(model).__name__, partial(_untrained_copy, model))]
    if callable(model):
        return [_built_by(getattr(model, "__name__", "the model"), model)]
    spec = IN_TORCHVISION.get(model or "", model or "")
    kind, _, name = spec.partition(":")
    if kind == "torchvision" and "(" not in name:
        return torchvision_variants(name, checkpoint)
    if named := _named(spec, head_shape(checkpoint)[0]):
        return [named]
    if spec and kind not in MODELS:
        builtin(spec, (), 0)  # Raises, with the names that exist.
    widths = re.escape(name).replace(",", "[-,]")
    has_widths = re.compile(rf"( \d+-{widths}-\d+|:{widths})( |$)" if name else "").search
    inferred = infer(checkpoint, activation)
    if found := [arch for arch in inferred if arch.name.startswith(kind) and has_widths(arch.name)]:
        return found
    raise InputError(
        f"{checkpoint.name}: is not {f'a whole {spec}' if spec else 'a known architecture'}, or a "
        "tensor is missing. Name your class with --model file.py:Name, or use timm:NAME."
    )


def _named(spec: str, classes: int) -> Architecture | None:
    library, _, call = spec.partition(":")
    if library in LIBRARIES:
        name, positional, options = split_call(call)
        if positional:
            raise InputError(f"--model {spec}: name each argument, as in (num_classes=10).")
        return _built_by(spec, partial(LIBRARIES[library], name, classes, **options))
    return _built_by(spec, load_code(spec)) if names_code(spec) else None


def _built_by(name: str, factory: Callable[[], nn.Module] | nn.Module) -> Architecture:
    if isinstance(factory, nn.Module):
        return Architecture(name, partial(_untrained_copy, factory))

    def build() -> nn.Module:
        with running(name, "Give its arguments as in 'file.py:Net(64, classes=3)'."):
            module = factory()
        if not isinstance(module, nn.Module):
            raise InputError(f"{name}: gives a {type(module).__name__}. Return a torch.nn.Module.")
        return module.float().cpu()

    return Architecture(name, build)


@torch.no_grad()
def _untrained_copy(trained: nn.Module) -> nn.Module:
    """Shadows must inherit nothing that the model learnt, even from layers that are frozen now."""
    if isinstance(trained, torch.jit.ScriptModule):
        raise InputError(
            "A scripted module cannot be trained afresh. Give the plain one as model=."
        )
    # A computed weight cannot be copied with its history.
    attributes = (value for layer in trained.modules() for value in vars(layer).values())
    computed = {id(t): t.detach().clone() for t in attributes if isinstance(t, torch.Tensor)}
    module = copy.deepcopy(getattr(trained, "_orig_mod", trained), computed).float().cpu()
    for layer in reversed(list(module.modules())):
        for name, mask in layer.named_buffers(recurse=False):
            if hasattr(layer, name.removesuffix("_mask") + "_orig"):
                mask.copy_(mask.flatten()[torch.randperm(mask.numel())].view_as(mask))
        for parameter in layer.parameters(recurse=False):
            # For the parameters that no method resets: noise of the same size.
            parameter.normal_(float(parameter.mean()), float(parameter.std(correction=0)))
        for method in ("reset_parameters", "_reset_parameters"):
            getattr(layer, method, lambda: None)()
    return module.requires_grad_()
