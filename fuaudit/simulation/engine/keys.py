"""Cache keys: a hash of everything that goes into a computation."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

CODE = b"code"


def key_of(*values: object) -> str:
    """All functions hash alike, so check `holds_code` before trusting a key."""
    digest = hashlib.sha256(software().encode())
    for part in _parts(values):
        digest.update(b"%d:%b" % (len(part), part))
    return digest.hexdigest()


def holds_code(value: object) -> bool:
    return any(part is CODE for part in _parts(value))


@cache
def software() -> str:
    digest = hashlib.sha256(f"{torch.__version__.partition('+')[0]} {np.__version__}".encode())
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _parts(value: object) -> Iterator[bytes]:
    yield type(value).__qualname__.encode()
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    elif isinstance(value, BaseModel):
        value = dict(value) | (value.__pydantic_private__ or {})
    elif is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, Mapping):
        value = [*value.items()]
    if isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, list | tuple):
        yield b"%d" % len(value)
        for element in value:
            yield from _parts(element)
    elif value is None or isinstance(value, str | int | float):
        yield repr(value).encode()
    else:
        yield CODE
