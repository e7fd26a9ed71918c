"""The devices and cores that may be used."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from fuaudit.errors import InputError


def usable_cores() -> int:
    """Within `OMP_NUM_THREADS`, and a container's quota, which PyTorch does not heed."""
    return min(torch.get_num_threads(), int(cpu_count()))


def resolve_device(device: str | torch.device) -> torch.device:
    if usable_cores() < torch.get_num_threads():
        threadpool_limits(usable_cores())
        torch.set_num_threads(usable_cores())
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
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds PyTorch's own generators, and restores them afterwards."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        for rng in [torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)]:
            rng.manual_seed(seed)
        yield
