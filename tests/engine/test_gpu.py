"""The CUDA path: on fake tensors and a stand-in for graphs, and on a GPU where there is one."""

import io
import pickle
import random
import warnings
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import assert_same, toy_engine
from safetensors.torch import load_file
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import fuaudit
from fuaudit.models.architecture import Architecture
from fuaudit.references.pool import ShadowPool
from fuaudit.settings import AuditOptions
from fuaudit.simulation.engine import graphs, precision
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.gradients import factors
from fuaudit.simulation.engine.optimizer import Optimizer
from fuaudit.simulation.engine.ray_workers import _ForFirstGpu, for_first_gpu
from fuaudit.simulation.engine.stacks import DenseStack, Product
from fuaudit.simulation.engine.strategy import choose_strategy
from fuaudit.simulation.engine.task import Recipe, Task
from fuaudit.sources.training import own_trainer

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
    state = [*optimizer.steps, *(tensor for moment in optimizer.moments for tensor in moment)]
    assert all(tensor.is_cuda for tensor in [*state, *stack.state(0).values()])


@pytest.fixture
def graphed(monkeypatch):
    """Switches to stand-ins for graphs, and gives the list of their replays. As in a real one, a
    capture runs nothing, and a replay sees only the captured tensors."""
    capturing, replays = [], []

    class Recording(graphs.Replayed):
        def __init__(self, step, *more):
            def recorded(*inputs):
                if not capturing:
                    return step(*inputs)
                replay = Recording.captured(step)
                capturing[0].replay = lambda: replays.append(replay(*inputs))

            super().__init__(recorded, *more)

    @contextmanager
    def capture(graph, stream):
        capturing.append(graph)
        try:
            yield
        finally:
            capturing.clear()

    def any_mock(*_):
        return Mock()

    def switch(captured=lambda step: step):
        Recording.captured = staticmethod(captured)
        fakes = dict.fromkeys(("Stream", "current_stream", "CUDAGraph"), any_mock)
        for name, fake in (fakes | {"stream": nullcontext, "graph": capture}).items():
            monkeypatch.setattr(torch.cuda, name, fake)
        monkeypatch.setattr(graphs, "Replayed", Recording)
        monkeypatch.setattr(graphs, "serve", lambda _: True)
        return replays

    return switch


def refusing(step):
    raise RuntimeError("operation not permitted when stream is capturing")


def frozen(step):
    return lambda rows, labels, weights: step(rows, labels, 2 * weights)


@pytest.mark.parametrize(
    ("captured", "count"),
    [(lambda step: step, 72 - 3 * graphs.WARM_UP), (refusing, 0), (frozen, 1)],
)
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_is_replayed_only_if_that_trains_as_a_plain_one(graphed, recipe, captured, count):
    plain = trained(recipe)
    replays = graphed(captured)
    for replayed, expected in zip(trained(recipe), plain, strict=True):
        assert_same(replayed, expected, atol=0)
    assert len(replays) == count


class Noisy(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw, self.layers, self.rng = draw, dense(), np.random.default_rng(0)

    def forward(self, x):
        return self.layers(x * (1 + 1e-9 * (self.draw or self.rng.random)()))


@pytest.mark.parametrize("draw", [random.random, np.random.rand, None])
def test_a_step_that_draws_on_pythons_randomness_is_never_captured(graphed, draw):
    replays, engine = graphed(), toy_engine(lambda: Noisy(draw))
    engine.train([Task(engine.initial(0), np.arange(60), RECIPES[0], 0)])
    assert (engine.strategy.stack.takes_padding, replays) == (True, [])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.fc, self.with_cudnn = nn.GRU(6, 4, batch_first=True), nn.Linear(4, 3), []
        self.register_buffer("scale", torch.ones(6), persistent=False)
        self.rnn.register_forward_hook(
            lambda *_: self.with_cudnn.append(torch.backends.cudnn.enabled)
        )

    def forward(self, x):
        return self.fc(self.rnn(x[:, 0] * self.scale)[0][:, -1])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])
def test_a_recurrent_layer_leaves_cudnn_only_for_gradients_in_eval(device):
    engine = toy_engine(Recurrent, device=device)
    state, rows, seen = engine.initial(0), np.arange(8), engine.module.with_cudnn
    seen.clear()
    engine.train([Task(state, rows, Recipe(), 0)])
    engine.logits(state, rows)
    next(factors(engine, state, [engine.module.fc], rows))
    assert (seen, torch.backends.cudnn.enabled) == ([True, True, False], True)


def test_per_record_gradients_have_their_buffers_on_the_device():
    engine = toy_engine(Recurrent)
    engine.device = torch.device("meta")
    assert engine.spare_module.scale.is_meta


@pytest.mark.parametrize("asks", [False, True])
def test_a_trainer_gets_the_cpu_unless_it_asks_for_the_device(asks):
    class OnGpu:
        device = torch.device("meta")

        def to(self, device):
            return torch.zeros(4, 36, device=device)

    def plain(model, x, y):
        seen.append({tensor.device.type for tensor in (x, y, *model.parameters())})

    seen, architecture = [], Architecture("toy", dense)
    function = (lambda model, x, y, device: plain(model, x, y)) if asks else plain
    with warnings.catch_warnings(action="ignore"):
        own_trainer(function, architecture)(OnGpu(), OnGpu(), architecture.initial(0), 0)
    assert seen == [{"meta" if asks else "cpu"}]


def test_both_of_pytorchs_ways_to_read_the_precision_work_in_every_setting():
    def read():
        backends = torch.backends
        older = torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32
        assert backends.cuda.matmul.allow_tf32 == (older[0] != "highest")
        return (*older, backends.cudnn.conv.fp32_precision, backends.cudnn.rnn.fp32_precision)

    usual, gpu = read(), torch.device("cuda")
    with precision.fast_products():
        with precision.reduced_on(gpu):
            assert read() == ("high", True, "tf32", "tf32")
            with precision.exact_on(gpu):
                assert read()[:2] == ("highest", False)
                assert "tf32" not in read()
        with precision.as_by_default():
            assert read() == usual
            torch.set_float32_matmul_precision("high")
        assert read()[0] != "high"
    assert read() == usual


def test_what_goes_to_ray_is_moved_to_the_workers_only_gpu():
    assert pickle.loads(for_first_gpu([torch.device("cuda", 1)])) == [torch.device("cuda", 0)]
    with FakeTensorMode():
        move, (_, device) = _ForFirstGpu(io.BytesIO()).reducer_override(
            torch.zeros(2, device="cuda:1")
        )
    assert (move, device) == (torch.Tensor.to, torch.device("cuda", 0))


def test_workers_are_started_beside_a_gpu_when_asked_for():
    pool = ShadowPool(
        Mock(device=torch.device("cuda")), Mock(), AuditOptions(workers=3, cache=False)
    )
    assert pool._choose_workers([]).count == 3


def test_training_unlearning_and_scoring_all_survive_running_out_of_memory(
    in_empty, digits, monkeypatch
):
    together, forward = Engine._train_together, nn.Flatten.forward

    def cramped(engine, tasks):
        if len(tasks) > 2:
            raise torch.OutOfMemoryError
        return together(engine, tasks)

    def narrow(layer, x):
        if len(x) > 300:
            raise torch.OutOfMemoryError
        return forward(layer, x)

    options = {"data": digits, "clients": 6, "rounds": 2, "train_size": 600}
    roomy = fuaudit.unlearn("amnesiac", dir="roomy", **options)
    monkeypatch.setattr(Engine, "_train_together", cramped)
    monkeypatch.setattr(nn.Flatten, "forward", narrow)
    tight = fuaudit.unlearn("amnesiac", dir="tight", **options)
    assert_same(load_file(tight.after), load_file(roomy.after), atol=1e-4)
    monkeypatch.setattr(Engine, "_train_together", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(fuaudit.InputError, match="--device cpu"):
        fuaudit.train(dir="none", **options)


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
        assert_same({name: tensor.cpu() for name, tensor in on_gpu.items()}, on_cpu, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("after", PAIR)
def test_a_gpu_gives_the_cpus_verdicts(in_run, after):
    results = [
        fuaudit.attack(PAIR[0], after, device=device, shadows=16) for device in ("cuda", "cpu")
    ]
    for name in ("influence", "reconstructed", "accuracy_drop"):
        assert results[0].checks[name].verdict == results[1].checks[name].verdict
    areas = [result.checks["deletion_auc"].value for result in results]
    assert areas[0] == pytest.approx(areas[1], abs=0.02)


def test_an_audit_runs_for_a_caller_who_sets_the_precision_the_newer_way(in_run):
    convolutions = torch.backends.cudnn.conv
    usual, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        assert fuaudit.attack(*PAIR, shadows=2, attacks=[], workers=1).checks["influence"].value
        assert convolutions.fp32_precision == "ieee"
    finally:
        convolutions.fp32_precision = usual
