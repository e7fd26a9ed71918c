"""The precision of products and convolutions.

PyTorch has an older and a newer way to set it, and its getters raise once the two disagree. A
user's code may call those, so this sets it the older way, which keeps both in step.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import torch

_BACKENDS: Any = torch.backends
_SETTINGS = (
    _BACKENDS.cuda.matmul,
    _BACKENDS.mkldnn.matmul,
    _BACKENDS.cudnn.conv,
    _BACKENDS.cudnn.rnn,
)


@contextmanager
def _precision(products: str, convolves_in_tf32: bool) -> Iterator[None]:
    newer, older = [setting.fp32_precision for setting in _SETTINGS], ("highest", True)
    # It raises if the caller has used the newer way, and the older is then at its default.
    with suppress(RuntimeError):
        older = torch.get_float32_matmul_precision(), older[1]
    with suppress(RuntimeError):
        older = older[0], _BACKENDS.cudnn.allow_tf32
    _set(products, convolves_in_tf32)
    try:
        yield
    finally:
        _set(*older)
        for setting, precision in zip(_SETTINGS, newer, strict=True):
            setting.fp32_precision = precision


def _set(products: str, convolves_in_tf32: bool) -> None:
    torch.set_float32_matmul_precision(products)
    _BACKENDS.cudnn.allow_tf32 = convolves_in_tf32
    if not convolves_in_tf32:
        # Or they would follow whatever the caller has set for all of cuDNN.
        _BACKENDS.cudnn.conv.fp32_precision = _BACKENDS.cudnn.rnn.fp32_precision = "ieee"


@contextmanager
def fast_products() -> Iterator[None]:
    """Full precision. Allowing bfloat16 sends a CPU's products to oneDNN, which on AMD is twice as
    fast as MKL. That is done only where oneDNN then keeps to float32 all the same."""
    is_safe = not torch.cuda.is_initialized() and _stays_exact()
    with _precision("medium" if is_safe else "highest", False):
        yield


@cache
def _stays_exact() -> bool:
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    x = torch.linspace(1, 2, 256 * 256).view(256, 256)
    with _precision("medium", False):
        return torch.equal(x @ torch.eye(256), x)


def reduced_on(device: torch.device) -> AbstractContextManager[None]:
    """TensorFloat-32 on a GPU, for training shadows."""
    return _precision("high", True) if device.type == "cuda" else nullcontext()


def exact_on(device: torch.device) -> AbstractContextManager[None]:
    """For scoring. By default a GPU runs convolutions and recurrent layers in TensorFloat-32."""
    return _precision("highest", False) if device.type == "cuda" else nullcontext()


def as_by_default() -> AbstractContextManager[None]:
    """For a user's own training, which may also change the precision for itself."""
    return _precision("highest", True)


@contextmanager
def repeatable() -> Iterator[None]:
    """`cudnn.flags` would do this too, but it reads the precision the older way."""
    cudnn = _BACKENDS.cudnn
    previous = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = previous
