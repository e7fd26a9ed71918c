"""Which stack suits a model and a device.

The choice follows from their kind and size, never from a timing, so that results are repeatable.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fuaudit.models.architecture import has_batch_norm
from fuaudit.models.inference import ACTIVATIONS
from fuaudit.models.outputs import TwoClasses
from fuaudit.models.state import size_in_bytes
from fuaudit.simulation.engine.stacks import DenseStack, MappedStack, SingleStack, Stack

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
# On a CPU, a stack is fastest while its weights stay in the cache.
CPU_STACK_BYTES = 8 << 20
CPU_WAVE_BYTES = 256 << 20
# Of a GPU's free memory. The rest is for gradients, the optimiser and activations.
GPU_STACK_SHARE, GPU_WAVE_SHARE = 1 / 32, 1 / 4
TALLEST_STACK = {"cpu": 128, "cuda": 1024}


@dataclass(frozen=True)
class Strategy:
    stack: type[Stack]
    height: int
    """How many models train in one stack."""
    batch_bytes: int
    """The memory for all the models that are in training at once, with their histories."""

    def halved(self) -> "Strategy":
        return Strategy(self.stack, max(1, self.height // 2), self.batch_bytes // 2)


def choose_strategy(module: nn.Module, sample: Tensor) -> Strategy:
    """`sample` is a small batch on the device that will train."""
    device, stack_bytes, batch_bytes = sample.device.type, CPU_STACK_BYTES, CPU_WAVE_BYTES
    if device == "cuda":
        free, _ = torch.cuda.mem_get_info(sample.device)
        stack_bytes, batch_bytes = int(free * GPU_STACK_SHARE), int(free * GPU_WAVE_SHARE)
    height = min(TALLEST_STACK[device], stack_bytes // size_in_bytes(module.state_dict()))
    if _is_dense(module):
        return Strategy(DenseStack, max(1, height), batch_bytes)
    # vmap turns convolutions into grouped ones, which a CPU runs more slowly than a loop.
    slower = device == "cpu" and any(isinstance(m, CONVOLUTIONS) for m in module.modules())
    if height > 1 and not slower and _can_map(module, sample):
        return Strategy(MappedStack, height, batch_bytes)
    return Strategy(SingleStack, 1, batch_bytes)


def _is_dense(module: nn.Module) -> bool:
    if any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules()):
        return False
    if type(module) is not nn.Sequential or len(list(module.children())) != len(module):
        return False
    first, *layers = module
    return (
        type(first) is nn.Flatten
        and (first.start_dim, first.end_dim) == (1, -1)
        and all(parameter.requires_grad for parameter in module.parameters())
        and all(
            layer.bias is not None
            if type(layer) is nn.Linear
            else type(layer) in (*ACTIVATIONS.values(), TwoClasses)
            and not getattr(layer, "inplace", False)
            for layer in layers
        )
    )


def _can_map(module: nn.Module, sample: Tensor) -> bool:
    # Padding would enter BatchNorm's statistics. vmap itself refuses dropout and branching.
    if has_batch_norm(module):
        return False
    # vmap would honour `padding_idx` for the first model alone.
    if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules()):
        return False
    if len(module.state_dict()) != len(list(module.parameters())):
        return False
    try:
        logits, backward = MappedStack(module.train(), [module.state_dict()]).forward(sample[None])
        backward(logits.sum())
    except (RuntimeError, TypeError, ValueError):
        return False
    return True
