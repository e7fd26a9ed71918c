"""Finding the weights inside what a training script saved, under the model's own names."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import torch
from numpy import ndarray
from torch import Tensor

from fuaudit.errors import InputError, some
from fuaudit.models.state import State

T = TypeVar("T")
USUAL_KEYS = ("state_dict", "model_state_dict", "module_state_dict", "model", "net", "weights")
_ANYWHERE = re.compile(r"(?<![^.])(?:_orig_mod|_module|_fsdp_wrapped_module)\.")
_OUTERMOST = ("module.", "model.")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])", re.IGNORECASE)
_TRAINING_STATE = re.compile(r"optim|sched|scaler|rng|random|callback|loops", re.IGNORECASE)
_LOSS = re.compile(r"(criterion|loss\w*)\.(pos_)?weight")
DEEPEST = 4


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that puts `arr_2` before `arr_10`."""
    return [(int(digits or 0), text) for digits, text in re.findall(r"(\d+)|(\D+)", name)]


def find_weights(source: str, stored: Any, key: str | None) -> tuple[State, list[str]]:
    """The model's tensors, and a note of any choice that was made."""
    if isinstance(stored, list | tuple) and all(isinstance(t, Tensor | ndarray) for t in stored):
        stored = {f"arr_{index}": torch.as_tensor(tensor) for index, tensor in enumerate(stored)}
    places = dict(_places(stored, "", DEEPEST, set()))
    if not places:
        raise InputError(f"{source}: holds no weights. Save the model's state_dict().")
    if key and key in places:
        return places[key], [f"The weights of {source} are those under {key!r}."]
    plain = [place for place in places if not _AVERAGED.search(place)] or list(places)
    usual = [place for place in plain if place.rpartition(".")[2] in USUAL_KEYS] or plain
    if len(usual) > 1:
        raise InputError(f"{source}: holds weights under {some(usual)}. Choose with --weights-key.")
    tensors, others = places[usual[0]], [place for place in places if place != usual[0]]

    # Lightning keeps an averaged copy beside the model, in the same dictionary.
    groups = sorted({name.partition(".")[0] for name in tensors})
    if key in groups:
        prefix = f"{key}."
        inner = {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}
        return inner, [f"The weights of {source} are those under {key!r}."]
    if averaged := [group for group in groups if _AVERAGED.search(group) and len(groups) > 1]:
        tensors = {k: t for k, t in tensors.items() if k.partition(".")[0] not in averaged}
    others += averaged
    # Lightning also stores a loss's class weights, which are no part of the model.
    tensors = {k: t for k, t in tensors.items() if not _LOSS.fullmatch(k)}
    if key and others:
        raise InputError(f"{source}: has no {key!r}, but {some(usual + others)}. Name one of them.")
    if not others:
        return tensors, [f"{source} has no {key!r}, so its only weights were read."] * bool(key)
    return tensors, [f"{source} also holds {some(others)}: --weights-key would audit that."]


def _places(stored: Any, path: str, depth: int, seen: set[int]) -> Iterator[tuple[str, State]]:
    # A file can name one dictionary any number of times.
    if not isinstance(stored, Mapping) or not depth or id(stored) in seen:
        return
    seen.add(id(stored))
    tensors = {str(key): value for key, value in stored.items() if isinstance(value, Tensor)}
    # A quantised layer packs its weight and bias in a tuple.
    tensors |= {str(key): value[0] for key, value in stored.items() if _is_packed(value)}
    if any(tensor.ndim > 1 for tensor in tensors.values()):
        yield path, tensors
    for key, value in stored.items():
        if not _TRAINING_STATE.search(str(key)):
            yield from _places(value, f"{path}.{key}".lstrip("."), depth - 1, seen)


def _is_packed(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and getattr(value[0], "is_quantized", False)


def unwrapped(source: str, named: Mapping[str, T]) -> dict[str, T]:
    """Without the prefixes of DataParallel, Opacus, torch.compile and Lightning, which stack."""
    if all(re.fullmatch(r"arr_\d+", name) for name in named):
        if missing := [f"arr_{at}" for at in range(len(named)) if f"arr_{at}" not in named]:
            raise InputError(f"{source}: {some(missing, 3)} is missing. Save the list again.")
        return {name: named[name] for name in sorted(named, key=natural)}
    names = [_ANYWHERE.sub("", name) for name in named]
    while prefix := next((p for p in _OUTERMOST if all(n.startswith(p) for n in names)), None):
        names = [name.removeprefix(prefix) for name in names]
    names = [name.replace(".module.", ".") for name in names]
    if len(set(names)) < len(names):
        raise InputError(f"{source}: holds a tensor twice, under two prefixes. Save one model.")
    return dict(zip(names, named.values(), strict=True))
