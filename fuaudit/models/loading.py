"""Fitting a checkpoint to an architecture, strictly: a wrongly loaded model looks private."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fuaudit.errors import InputError, some
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.naming import unwrapped
from fuaudit.models.parametrised import folded, with_masks
from fuaudit.models.state import State, distinct

COUNTER = "num_batches_tracked"


def weights_for(architecture: Architecture, checkpoint: Checkpoint) -> State:
    expected = architecture.template.state_dict(keep_vars=True)
    found = named_as(expected, checkpoint, architecture.saved_names)
    if faults := misfits(expected, found):
        remedy = "Check that it is whole, and that --model names its architecture."
        if any("running_" in fault and "missing" in fault for fault in faults):
            remedy = "Save BatchNorm's statistics too, with the whole state_dict()."
        raise InputError(
            f"{checkpoint.name}: does not fit the model {architecture.name}: {some(faults, 3)}. "
            + remedy
        )
    checkpoint.check_finite()
    # The counter changes no output, and federations often leave it out or average it.
    return _cast_like(expected, {name: found.get(name, t).detach() for name, t in expected.items()})


def _cast_like(expected: Mapping[str, Tensor], found: State) -> State:
    return {key: t.reshape(expected[key].shape).to(expected[key].dtype) for key, t in found.items()}


def named_as(
    expected: Mapping[str, Tensor], checkpoint: Checkpoint, saved_names: Mapping[str, str]
) -> State:
    """The checkpoint's tensors under the model's names."""
    tensors = checkpoint.tensors
    if not checkpoint.is_named:
        names = list(expected)
        if len(tensors) != len(names):
            names = [name for name in names if not name.endswith(COUNTER)]
        if len(tensors) != len(names):
            names = [name for name in names if "running_" not in name]
        if len(tensors) != len(names):
            raise InputError(
                f"{checkpoint.name}: lists {len(tensors)} arrays, but the model has "
                f"{len(expected)}. Save every tensor of its state_dict(), in order."
            )
        return dict(zip(names, tensors.values(), strict=True))
    model_names = saved_names or unwrapped("the model", {name: name for name in expected})
    tensors = with_masks(folded(tensors, but=model_names), model_names)
    found = {model_names.get(name, f"its {name}"): tensor for name, tensor in tensors.items()}
    tied = {id(expected[name]): tensor for name, tensor in found.items() if name in expected}
    return {name: tied[id(t)] for name, t in expected.items() if id(t) in tied} | found


def misfits(expected: Mapping[str, Tensor], found: State) -> list[str]:
    faults = [f"{name} is unknown" for name in found if name not in expected]
    for name, tensor in expected.items():
        if name.endswith(COUNTER) and (name not in found or found[name].numel() == 1):
            continue
        if name not in found:
            faults.append(f"{name} is missing")
        elif found[name].shape != tensor.shape:
            shape = list(found[name].shape)
            faults.append(f"{name} has the shape {shape}, not {list(tensor.shape)}")
        elif tensor.is_floating_point() and not found[name].is_floating_point():
            faults.append(f"{name} holds whole numbers")
    return faults


def check_same_layout(before: Checkpoint, after: Checkpoint) -> None:
    """Call it before inferring an architecture from one file, so that the faulty file is named."""
    plain = before.folded(), after.folded()
    whole, other = sorted(plain, key=lambda checkpoint: -len(checkpoint.tensors))
    if before.is_named == after.is_named and (faults := misfits(whole.tensors, other.tensors)):
        has_ties = len(distinct(whole.tensors)) < len(whole.tensors)
        stored_once = has_ties and all("missing" in fault for fault in faults)
        if not stored_once:
            raise InputError(
                f"{other.name}: does not match {whole.name}: {some(faults, 3)}. Give two whole "
                "checkpoints of one architecture."
            )


def starting_from(architecture: Architecture, base: Checkpoint, before: State) -> Architecture:
    """Shadows start from `base`, but for a new head. What training left unchanged stays frozen."""
    expected = architecture.template.state_dict(keep_vars=True)
    head = list(dict(architecture.template.named_parameters()))[-1].rpartition(".")[0]
    found = named_as(expected, base, architecture.saved_names)
    body = {name: tensor for name, tensor in expected.items() if name.rpartition(".")[0] != head}
    if misfits(expected, found):
        found = {name: tensor for name, tensor in found.items() if name in body}
        if faults := misfits(body, found):
            raise InputError(
                f"{base.name}: does not fit the model {architecture.name}: {some(faults, 3)}. "
                "Give --init the base model that was fine-tuned."
            )
    base.check_finite()
    start = _cast_like(expected, found)
    frozen = {name for name, tensor in start.items() if torch.equal(tensor, before[name])}
    if architecture.parameter_names <= frozen:
        raise InputError(f"{base.name}: is the before model itself. Give --init its public base.")
    return architecture.starting_from(start, frozen)
