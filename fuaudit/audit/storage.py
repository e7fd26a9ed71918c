"""Saving a score table, a part of one or its estimates: JSON and arrays in one `.npz` file.

Nothing is pickled, and what is read is checked against the type that the caller expects.
"""

import io
import json
from collections.abc import Hashable
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter

T = TypeVar("T")


def to_bytes(value: object) -> bytes:
    arrays: dict[int, tuple[str, Any]] = {}

    def encode(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            # A model that is in several pairs is stored once.
            return {"$array": arrays.setdefault(id(part), (str(len(arrays)), part))[0]}
        if isinstance(part, np.generic):
            return part.item()
        if isinstance(part, BaseModel):
            return part.model_dump()
        return {field.name: getattr(part, field.name) for field in fields(part)}

    text, file = json.dumps([value], default=encode), io.BytesIO()
    np.savez(file, json=np.frombuffer(text.encode(), np.uint8), **dict(arrays.values()))
    return file.getvalue()


def from_bytes(content: bytes, kind: type[T]) -> T:
    """Raises if the content is damaged, which the archive's checksums show, or of another kind."""
    with np.load(io.BytesIO(content)) as file:
        arrays = dict(file)
    stored = json.loads(
        arrays["json"].tobytes(), object_hook=lambda part: arrays.get(part.get("$array"), part)
    )
    value: T = _validator(cast(Hashable, kind)).validate_python(stored)[0]
    return value


@cache
def _validator(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))
