"""Channels-last convolutions, which are up to twice as fast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _CopyingViews(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view:
            args = args[0].contiguous(), *args[1:]
        return func(*args, **kwargs or {})


def _copying_views(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _CopyingViews():
        return forward(*args, **kwargs)


@torch.no_grad()
def use_fastest_layout(module: nn.Module, sample: Tensor) -> None:
    """Switch to channels-last. If that breaks a `view` in the forward pass, make `view` copy first.
    If the logits then differ, switch back."""

    def runs() -> Tensor | None:
        try:
            with torch.random.fork_rng(devices=[]):
                logits: Tensor = module.eval()(sample)
        except RuntimeError:
            return None
        return logits

    expected = runs()
    module.to(memory_format=torch.channels_last)
    if runs() is not None:
        return
    module.forward = partial(_copying_views, module.forward)
    if (
        expected is None
        or (found := runs()) is None
        or not torch.allclose(found, expected, 1e-3, 1e-5)
    ):
        del module.forward
        module.to(memory_format=torch.contiguous_format)
