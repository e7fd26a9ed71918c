"""Weights that a layer computes from other tensors: pruning masks, weight norm and the like."""

import re
from collections.abc import Callable, Container
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from fuaudit.models.state import State

HOOKS = (BasePruningMethod, WeightNorm, SpectralNorm)
# Masked weights count as the before model's if their cosine similarity to it is above this,
CARRIED_OVER = 0.95
# or if more than this share of the tensor is masked and exactly equal to it.
COPIED_SHARE = 0.05


def is_parametrised(module: nn.Module) -> bool:
    return any(
        parametrize.is_parametrized(layer)
        or any(isinstance(hook, HOOKS) for hook in layer._forward_pre_hooks.values())
        for layer in module.modules()
    )


def make_plain(module: nn.Module) -> None:
    """Each computed weight becomes an ordinary one, with the value that it has now."""
    for layer in [*module.eval().modules()]:
        for key, hook in [*layer._forward_pre_hooks.items()]:
            if isinstance(hook, SpectralNorm):
                nn.utils.remove_spectral_norm(layer, hook.name)
                # It leaves behind the hook that asks for its tensors.
                layer._load_state_dict_pre_hooks.clear()
            elif isinstance(hook, HOOKS):
                hook.remove(layer)
                del layer._forward_pre_hooks[key]
        if not parametrize.is_parametrized(layer):
            continue
        # Copies of a layer share a class, and removal changes it.
        shared = type(layer)
        layer.__class__ = type(shared.__name__, shared.__bases__, dict(vars(shared)))
        for name in [*getattr(layer, "parametrizations", ())]:
            parametrize.remove_parametrizations(layer, name)


def _weight_norm(length: Tensor, direction: Tensor) -> Tensor:
    kept = [axis for axis, size in enumerate(length.shape) if size > 1]
    across = [axis for axis in range(direction.ndim) if axis not in kept]
    return direction * length / direction.square().sum(across, keepdim=True).sqrt()


def _spectral_norm(weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return weight / (left @ weight.flatten(1) @ right)


# How PyTorch names the parts of the tensor `{}`, and what they give.
_FORMS: dict[tuple[str, ...], Callable[..., Tensor]] = {
    ("{}_orig", "{}_mask"): torch.mul,
    ("{}_g", "{}_v"): _weight_norm,
    ("{}_orig", "{}_u", "{}_v"): _spectral_norm,
    ("parametrizations.{}.original0", "parametrizations.{}.original1"): _weight_norm,
    tuple(f"parametrizations.{{}}.{part}" for part in ("original", "0._u", "0._v")): _spectral_norm,
}


def folded(tensors: State, but: Container[str] = ()) -> State:
    """Replace parts such as `weight_g` and `weight_v` by the weight, unless they are in `but`."""
    result = dict(tensors)
    for parts, compute in _FORMS.items():
        first = re.compile(rf"(.*\.|){re.escape(parts[0]).replace(re.escape('{}'), '([^.]+)')}")
        for match in [*filter(None, map(first.fullmatch, result))]:
            name, (layer, kind) = match[0], match.groups()
            names = [layer + part.format(kind) for part in parts]
            if name in but or layer + kind in result or not {*names} <= result.keys():
                continue
            # Parts that do not fit each other stay, and are then reported as unknown.
            with suppress(RuntimeError, IndexError):
                weight = compute(*(result[part].float() for part in names))
                result[layer + kind] = weight.to(result[name].dtype)
                result = {key: tensor for key, tensor in result.items() if key not in names}
    return result


def with_masks(tensors: State, expected: Container[str]) -> State:
    """Add a mask of ones to each dense tensor that the model expects in pruned form."""
    result = dict(tensors)
    for name, tensor in tensors.items():
        if f"{name}_mask" in expected and name not in expected:
            result |= {f"{name}_orig": result.pop(name), f"{name}_mask": torch.ones_like(tensor)}
    return result


def kept_under_masks(before: State, after: State) -> int:
    """How many of the before model's weights the after file still holds, hidden by its masks."""
    old, count = folded(before), 0
    for name in (key.removesuffix("_mask") for key in after if key.endswith("_mask")):
        stored, hidden = after.get(f"{name}_orig"), after[f"{name}_mask"] == 0
        if stored is not None and name in old and old[name].shape == stored.shape == hidden.shape:
            count += _carried_over(old[name].float(), stored.float(), hidden & (old[name] != 0))
    return count


def _carried_over(old: Tensor, stored: Tensor, hidden: Tensor) -> int:
    if torch.cosine_similarity(old[hidden], stored[hidden], 0) > CARRIED_OVER:
        return int(hidden.sum())
    same = (old == stored).reshape(len(old), -1)
    # Two trainings from one seed share the weights of inputs and units that never learn.
    copies = int((same & hidden.view_as(same) & ~same.all(0) & ~same.all(1, keepdim=True)).sum())
    return copies * (copies > COPIED_SHARE * old.numel())
