"""A training step as a CUDA graph: one launch in place of dozens."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP = 3


def serve(device: torch.device) -> bool:
    return device.type == "cuda"


class Replayed:
    """`step` may depend only on its arguments and on tensors that it changes in place."""

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self.step, self.stream = step, torch.cuda.Stream(device)
        self.inputs: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls = 0

    def __call__(self, *inputs: Tensor) -> None:
        if not self.inputs or self.inputs[0].shape != inputs[0].shape:
            self.inputs, self.graph, self.calls = [own.clone() for own in inputs], None, 0
        for fixed, own in zip(self.inputs, inputs, strict=True):
            fixed.copy_(own)
        self.calls += 1
        if self.calls <= WARM_UP:
            # Libraries set up for a stream on first use, which a capture must not see.
            usual = torch.cuda.current_stream(self.stream.device)
            self.stream.wait_stream(usual)
            with torch.cuda.stream(self.stream):
                self.step(*self.inputs)
            usual.wait_stream(self.stream)
            return
        if not self.graph:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.step(*self.inputs)
        self.graph.replay()
