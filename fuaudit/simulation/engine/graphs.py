"""A training step as a CUDA graph: one launch in place of dozens."""

import pickle
import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

WARM_UP = 3


def serve(device: torch.device) -> bool:
    return device.type == "cuda"


class Replayed:
    """Runs a step as a CUDA graph, which repeats its kernels and none of its Python. The step stays
    eager if it uses a CPU generator or a Python counter, if it cannot be captured, or if a replay
    changes `state` differently."""

    def __init__(
        self, step: Callable[..., None], state: Sequence[Tensor], module: nn.Module
    ) -> None:
        self.module = module
        self.step, self.state, self.stream = step, state, torch.cuda.Stream(state[0].device)
        self.inputs: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls, self.is_eager = 0, False

    def __call__(self, *inputs: Tensor) -> None:
        if self.is_eager:
            self.step(*inputs)
            return
        if not self.inputs or self.inputs[0].shape != inputs[0].shape:
            self.inputs, self.graph, self.calls = [given.clone() for given in inputs], None, 0
        for fixed, given in zip(self.inputs, inputs, strict=True):
            fixed.copy_(given)
        self.calls += 1
        if self.calls <= WARM_UP:
            self._warm_up()
        elif self.graph:
            self.graph.replay()
        else:
            self._capture()

    def _warm_up(self) -> None:
        """Libraries set up for a stream on first use, which a capture must not see."""
        current, drawn = torch.cuda.current_stream(self.stream.device), _python_state(self.module)
        self.stream.wait_stream(current)
        with torch.cuda.stream(self.stream):
            self.step(*self.inputs)
        current.wait_stream(self.stream)
        self.is_eager = _python_state(self.module) != drawn

    def _capture(self) -> None:
        """Takes this step eagerly, and keeps a graph only if its replay gives the same result."""
        start = self._copied()
        self.step(*self.inputs)
        expected, current = self._copied(), torch.cuda.current_stream(self.stream.device)
        self._restore(start)
        try:
            graph = torch.cuda.CUDAGraph()
            # A capture that fails does not leave its stream by itself.
            with torch.cuda.stream(current), torch.cuda.graph(graph, stream=self.stream):
                self.step(*self.inputs)
            graph.replay()
            self.is_eager = not all(map(_is_same_step, start, expected, self.state))
        except RuntimeError:
            self.is_eager = True
        self.graph = None if self.is_eager else graph
        self._restore(expected)

    def _copied(self) -> list[Tensor]:
        return [tensor.detach().clone() for tensor in self.state]

    @torch.no_grad()
    def _restore(self, saved: Sequence[Tensor]) -> None:
        for tensor, value in zip(self.state, saved, strict=True):
            tensor.copy_(value)


def _is_same_step(start: Tensor, expected: Tensor, found: Tensor) -> bool:
    """Within a tolerance, since atomic sums round in no fixed order."""
    slack = 1e-3 * (expected - start).norm() + 1e-7 * expected.norm()
    return bool((found - expected).norm() <= slack)


def _python_state(module: nn.Module) -> bytes:
    """The state of the global CPU generators, and of the module's own generators and counters."""
    kinds = (int, float, random.Random, np.random.Generator, np.random.RandomState)
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    held = [value for value in attributes if isinstance(value, kinds)]
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    return pickle.dumps([*generators, held])
