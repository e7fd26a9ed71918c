from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_same, distance, toy_engine
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fuaudit.models.builtin import cnn, mlp
from fuaudit.simulation.engine.batches import PADDING, blocks, epoch_batches
from fuaudit.simulation.engine.stacks import DenseStack, MappedStack, SingleStack
from fuaudit.simulation.engine.strategy import Strategy
from fuaudit.simulation.engine.task import Recipe, Task


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.head = nn.Linear(36, 36), nn.Linear(36, 3)
        self.inner.bias.requires_grad_(False)

    def forward(self, x):
        return self.head(x.flatten(1) + self.inner(x.flatten(1)).tanh())


def with_layer(layer):
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8, bias=False), layer, nn.Linear(8, 3))


MODELS = {
    "mlp": (lambda: mlp((1, 6, 6), 3, [16, 8]), DenseStack),
    "residual": (Residual, MappedStack),
    "cnn": (lambda: cnn((1, 6, 6), 3, [4, 8]), SingleStack),
    "batchnorm": (lambda: with_layer(nn.BatchNorm1d(8)), SingleStack),
    "dropout": (lambda: with_layer(nn.Dropout(0.3)), SingleStack),
}
RECIPES = [
    Recipe(lr=0.1, weight_decay=0.01, epochs=3, batch_size=16),
    Recipe(lr=0.05, momentum=0.9, weight_decay=0.01, epochs=3, batch_size=16),
    Recipe("adam", lr=0.003, weight_decay=0.01, epochs=3, batch_size=16),
    Recipe("adamw", lr=0.003, weight_decay=0.1, epochs=3, batch_size=16),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def plain_loop(engine, task):
    model, recipe = engine.architecture.build(), task.recipe
    model.load_state_dict(task.start)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    extra = {"momentum": recipe.momentum} if recipe.optimizer == "sgd" else {}
    optimizer = kind[recipe.optimizer](
        model.parameters(), lr=recipe.lr, weight_decay=recipe.weight_decay, **extra
    )
    torch.manual_seed(task.seed)
    x, y = engine.records.x.cpu(), engine.records.y.cpu()
    for epoch in range(recipe.epochs):
        for batch in epoch_batches(task, epoch):
            rows = batch[batch != PADDING]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    return model.state_dict()


def unequal_tasks(engine, recipe):
    sizes = [40, 100, 7, 64]
    return [Task(engine.initial(i), np.arange(i, i + n), recipe, i) for i, n in enumerate(sizes)]


@pytest.mark.parametrize("recipe", RECIPES, ids=["sgd", "momentum", "adam", "adamw"])
@pytest.mark.parametrize("model", MODELS)
def test_matches_a_plain_pytorch_loop(model, recipe):
    build, stack = MODELS[model]
    engine = toy_engine(build)
    assert engine.strategy.stack is stack
    tasks = unequal_tasks(engine, recipe)
    for task, trained in zip(tasks, engine.train(tasks), strict=True):
        assert distance(trained, task.start) > 0.01
        assert_same(trained, plain_loop(engine, task))


def test_mapped_convolutions_as_on_a_gpu_match_a_plain_loop():
    engine = toy_engine(MODELS["cnn"][0])
    engine.strategy = Strategy(MappedStack, 8, 2**30)
    tasks = unequal_tasks(engine, RECIPES[1])
    for task, trained in zip(tasks, engine.train(tasks), strict=True):
        assert_same(trained, plain_loop(engine, task))


@needs_gpu
@pytest.mark.parametrize("recipe", RECIPES[::2], ids=["sgd", "adam"])
@pytest.mark.parametrize("model", ["mlp", "residual", "cnn", "batchnorm"])
def test_a_gpu_matches_a_plain_loop(model, recipe):
    engine = toy_engine(MODELS[model][0], "cuda:0")
    tasks = unequal_tasks(engine, recipe)
    for task, trained in zip(tasks, engine.train(tasks), strict=True):
        assert_same(trained, plain_loop(engine, task), atol=5e-3)


@pytest.mark.parametrize("model", MODELS)
def test_a_result_depends_on_its_seed_and_not_on_its_neighbours(model):
    engine = toy_engine(MODELS[model][0])
    tasks = unequal_tasks(engine, RECIPES[1])
    (alone,) = engine.train(tasks[:1])
    assert_same(engine.train(tasks)[0], alone, atol=1e-6)
    assert_same(engine.train(tasks[::-1])[-1], alone, atol=1e-6)
    assert distance(engine.train([replace(tasks[0], seed=9)])[0], alone) > 1e-3


def test_training_leaves_the_start_and_the_global_generator_alone():
    engine = toy_engine(MODELS["dropout"][0])
    task = unequal_tasks(engine, RECIPES[0])[0]
    generator = torch.get_rng_state()
    engine.train([task])
    assert torch.equal(generator, torch.get_rng_state())
    assert_same(task.start, engine.initial(0), atol=0)


@pytest.mark.parametrize("model", ["mlp", "residual", "cnn"])
def test_a_method_can_supply_its_own_loss_gradient_rule_and_projection(model):
    engine = toy_engine(MODELS[model][0])
    plain = unequal_tasks(engine, RECIPES[0])[0]

    def negate(parameters, gradients, rows):
        assert all(parameters[name].shape == plain.start[name].shape for name in parameters)
        for gradient in gradients.values():
            gradient.neg_()

    def reset(parameters, rows):
        for name, parameter in parameters.items():
            parameter.copy_(plain.start[name])

    def ascend(logits, labels, rows):
        assert torch.equal(labels, engine.records.y[rows])
        return -nn.functional.cross_entropy(logits, labels, reduction="none")

    rules = [{"loss": ascend}, {"gradient_rule": negate}, {"projection": reset}, {}]
    by_loss, by_rule, projected, beside = engine.train([replace(plain, **rule) for rule in rules])
    assert_same(by_loss, by_rule)
    assert distance(by_loss, beside) > 0.1
    assert_same(projected, plain.start, atol=0)
    assert_same(beside, plain_loop(engine, plain))


def test_programs_of_different_lengths_run_in_step():
    engine = toy_engine(MODELS["mlp"][0])

    def program(legs):
        state = engine.initial(legs)
        for leg in range(legs):
            (state,) = yield [Task(state, np.arange(50), RECIPES[0], leg)]
        return state

    together = engine.run([program(2), program(0), program(3)])
    for legs, state in zip([2, 0, 3], together, strict=True):
        assert_same(state, engine.run([program(legs)])[0], atol=1e-6)


def test_batchnorm_survives_a_last_batch_of_one_and_is_untouched_by_prediction():
    engine = toy_engine(MODELS["batchnorm"][0])
    (state,) = engine.train([Task(engine.initial(0), np.arange(17), RECIPES[0], 0)])
    assert state["2.num_batches_tracked"] == 3
    whole, part = engine.logits(state, np.arange(100)), engine.logits(state, np.arange(3))
    np.testing.assert_allclose(whole[:3], part, atol=1e-6)


@given(st.lists(st.integers(4, 300), min_size=1, max_size=4), st.integers(1, 5))
def test_every_epoch_visits_every_row_once(sizes, epochs):
    recipe = Recipe(epochs=epochs, batch_size=4)
    tasks = [Task({}, np.arange(size), recipe, seed) for seed, size in enumerate(sizes)]
    schedule = np.concatenate(list(blocks(tasks)))
    for index, size in enumerate(sizes):
        rows = schedule[:, index].ravel()
        for epoch in rows[rows != PADDING].reshape(epochs, size):
            assert sorted(epoch) == list(range(size))
