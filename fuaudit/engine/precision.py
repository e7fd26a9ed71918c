"""Faster matrix products for an audit."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

ONE_DNN: Any = torch.backends.mkldnn


@contextmanager
def _setting(backend: Any, precision: str) -> Iterator[None]:
    usual, backend.fp32_precision = backend.fp32_precision, precision
    try:
        yield
    finally:
        backend.fp32_precision = usual


@contextmanager
def fast_products() -> Iterator[None]:
    """Allowing bfloat16 sends a CPU's products to oneDNN, which on AMD is twice as fast as MKL.
    It is done only where oneDNN then keeps to float32 all the same."""
    with _setting(ONE_DNN.matmul, "bf16" if _stays_exact() else "ieee"):
        yield


@cache
def _stays_exact() -> bool:
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    x = torch.linspace(1, 2, 256 * 256).view(256, 256)
    with _setting(ONE_DNN.matmul, "bf16"):
        return torch.equal(x @ torch.eye(256), x)


@contextmanager
def reduced_on_gpu() -> Iterator[None]:
    """TensorFloat-32, for training shadows. Models are always scored in full precision."""
    with _setting(torch.backends.cuda.matmul, "tf32"):
        yield
