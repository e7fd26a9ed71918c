"""The CUDA path: on fake tensors and a stand-in for graphs, and on a GPU where there is one."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import assert_same, toy_engine
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import fuaudit
from fuaudit.engine import graphs
from fuaudit.engine.engine import Engine
from fuaudit.engine.optimizer import Optimizer
from fuaudit.engine.stacks import DenseStack, Product
from fuaudit.engine.strategy import choose_strategy
from fuaudit.engine.task import Recipe, Task

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
PAIR = "before.safetensors", "after.safetensors"
RECIPES = [
    Recipe(epochs=9, batch_size=8, momentum=0.5),
    Recipe("adam", 0.01, epochs=9, batch_size=8),
]


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8), nn.ReLU(), nn.Linear(8, 3))


def trained(recipe, device="cpu"):
    engine = toy_engine(dense, device=device)
    return engine.train([Task(engine.initial(n), np.arange(n), recipe, n) for n in (60, 45, 20)])


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_stack_keeps_to_its_device_and_fits_the_free_memory(monkeypatch, recipe):
    with FakeTensorMode(), torch.device("cuda"):
        module, x = dense(), torch.zeros(4, 8, 36)
        heights = []
        for free in (1 << 20, 1 << 16):
            monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 1 << 30))
            heights.append(choose_strategy(module, x[0]).height)
        stack = DenseStack(module, [module.state_dict()] * 4)
    assert heights == [25, 1]
    with x.fake_mode, torch.no_grad():
        assert stack.forward(x)[0].is_cuda
        parameters = [*stack.parameters.values()]
        optimizer = Optimizer(recipe, parameters)
        optimizer.step([Product(x.mT, x.new_zeros(4, 8, 8)), *parameters[1:]], 4)
    state = [*optimizer.steps, *(own for moment in optimizer.moments for own in moment)]
    assert all(own.is_cuda for own in [*state, *stack.state(0).values()])


@pytest.mark.parametrize("recipe", RECIPES)
def test_replayed_steps_train_as_plain_ones(monkeypatch, recipe):
    """As in a real graph, a capture runs nothing and a replay sees only the captured tensors."""
    plain, capturing, replays = trained(recipe), [], []

    class Recording(graphs.Replayed):
        def __init__(self, step, device):
            def recorded(*inputs):
                if not capturing:
                    return step(*inputs)
                capturing[0].replay = lambda: replays.append(step(*inputs))

            super().__init__(recorded, device)

    @contextmanager
    def capture(graph, stream):
        capturing.append(graph)
        yield
        capturing.clear()

    def any_mock(*_):
        return Mock()

    fakes = dict.fromkeys(("Stream", "current_stream", "CUDAGraph"), any_mock)
    for name, fake in (fakes | {"stream": nullcontext, "graph": capture}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(graphs, "Replayed", Recording)
    monkeypatch.setattr(graphs, "serve", lambda _: True)
    for replayed, expected in zip(trained(recipe), plain, strict=True):
        assert_same(replayed, expected, atol=0)
    assert len(replays) == 72 - 3 * graphs.WARM_UP


def test_running_out_of_memory_shrinks_the_stack(in_run, monkeypatch):
    together, heights = Engine._train_together, []

    def cramped(engine, tasks):
        heights.append(len(tasks))
        if len(tasks) > 5:
            raise torch.OutOfMemoryError
        return together(engine, tasks)

    monkeypatch.setattr(Engine, "_train_together", cramped)
    result = fuaudit.attack(*PAIR, shadows=4, attacks=[], cache=False, workers=1)
    assert max(heights) > 5
    assert result.shadow_models.trained == 4


@needs_gpu
@pytest.mark.parametrize("recipe", RECIPES)
def test_graphs_on_a_gpu_train_as_the_cpu_does(recipe):
    for on_gpu, on_cpu in zip(trained(recipe, "cuda:0"), trained(recipe), strict=True):
        assert_same({name: own.cpu() for name, own in on_gpu.items()}, on_cpu, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("after", PAIR)
def test_a_gpu_gives_the_cpus_verdicts(in_run, after):
    results = [fuaudit.attack(PAIR[0], after, device=own, shadows=16) for own in ("cuda", "cpu")]
    for name in ("influence", "reconstructed", "accuracy_drop"):
        assert results[0].checks[name].verdict == results[1].checks[name].verdict
    areas = [own.checks["deletion_auc"].value for own in results]
    assert areas[0] == pytest.approx(areas[1], abs=0.02)
