"""Turning `--device` into a device that exists."""

import re

import torch

from fuaudit.errors import InputError


def resolve_device(device: str | torch.device) -> torch.device:
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise InputError(f"--device {name}: use auto, cpu, cuda or cuda:N.")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"--device {name}: PyTorch sees {count} CUDA devices. Use --device cpu.")
    return torch.device("cuda", index)
