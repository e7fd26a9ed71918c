"""cuDNN differentiates a recurrent layer only in training mode, and attacks need it in eval."""

from typing import Any

import torch
from torch import nn


def allow_gradients_in_eval(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            layer.register_forward_pre_hook(_leave_cudnn)
            layer.register_forward_hook(_restore_cudnn, always_call=True)


def _leave_cudnn(layer: nn.Module, _: Any) -> None:
    if not layer.training and torch.is_grad_enabled() and torch.backends.cudnn.enabled:
        vars(layer)["_left_cudnn"], torch.backends.cudnn.enabled = True, False


def _restore_cudnn(layer: nn.Module, *_: Any) -> None:
    if vars(layer).pop("_left_cudnn", False):
        torch.backends.cudnn.enabled = True
