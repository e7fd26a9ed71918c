"""Reading and writing weights."""

from pathlib import Path

import safetensors.torch
import torch

from fuaudit.errors import InputError, reading, some
from fuaudit.files import write_whole
from fuaudit.models.architecture import Architecture
from fuaudit.models.state import State, non_finite


def serialise(state: State) -> bytes:
    """A plain state dict with no metadata: checkpoints get deployed."""
    return safetensors.torch.save({name: t.contiguous().cpu() for name, t in state.items()})


def save_tensors(path: Path, state: State) -> None:
    write_whole(path, serialise(state))


def load_tensors(path: Path) -> State:
    with reading(path, "a safetensors file"):
        return safetensors.torch.load_file(path)


def load_checkpoint(path: Path, architecture: Architecture, device: torch.device) -> State:
    """Load strictly: a model that is loaded wrongly looks perfectly private."""
    state, expected = load_tensors(path), architecture.template.state_dict()
    faults = [f"{name} is missing" for name in expected if name not in state]
    faults += [f"{name} is unknown" for name in state if name not in expected]
    faults += [
        f"{name} has the shape {tuple(state[name].shape)}, not {tuple(tensor.shape)}"
        for name, tensor in expected.items()
        if name in state and state[name].shape != tensor.shape
    ]
    if faults:
        raise InputError(
            f"{path}: does not fit the model {architecture.name}: {some(faults, 3)}. "
            "Name a checkpoint of that model."
        )
    if broken := non_finite(state):
        raise InputError(
            f"{path}: NaN or infinite weights in {some(broken, 3)}. The training or unlearning "
            "that made it diverged: run it again with a lower learning rate."
        )
    return {name: state[name].to(device, tensor.dtype) for name, tensor in expected.items()}
