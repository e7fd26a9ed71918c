import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same, distance, toy_engine
from opacus import GradSampleModule
from opacus.accountants import RDPAccountant
from opacus.optimizers import DPOptimizer
from safetensors.torch import load_file
from torch import nn
from toy_federation import World, plain

import fuaudit
from fuaudit.runs.run import open_run
from fuaudit.seeds import new_secret, secret_generator
from fuaudit.settings import Settings
from fuaudit.simulation.defenses.released import released
from fuaudit.simulation.defenses.updates import ClipNoise
from fuaudit.simulation.engine.task import Recipe, Task
from fuaudit.simulation.federated.fedavg import ClientPrivacy
from fuaudit.simulation.unlearners.sifu import Sifu

SMALL = {"clients": 4, "rounds": 3, "train_size": 800}


def convolutional():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))


def by_opacus(engine, task, noise):
    """The same Poisson batches, through Opacus."""
    module = engine.architecture.seeded(0)
    module.load_state_dict(task.start)
    sampled, sgd = GradSampleModule(module), torch.optim.SGD(module.parameters(), task.recipe.lr)
    optimizer = DPOptimizer(
        sgd, noise_multiplier=noise, max_grad_norm=task.recipe.clip, expected_batch_size=20
    )
    sampler = secret_generator(0, task.seed, "sample")
    for _ in range(task.steps):
        rows = task.rows[sampler.random(len(task.rows)) < 20 / len(task.rows)]
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            sampled(engine.records.x[rows]), engine.records.y[rows]
        ).backward()
        optimizer.step()
    return module.state_dict()


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("build", [plain, convolutional])
def test_dp_sgd_takes_opacus_steps_and_adds_as_much_noise(build):
    engine = toy_engine(build)
    task = Task(engine.initial(1), np.arange(200), Recipe(batch_size=20, clip=0.5), 3)
    (quiet,) = engine.train([task])
    assert_same(quiet, by_opacus(engine, task, 0))
    torch.manual_seed(0)
    (noisy,) = engine.train([replace(task, recipe=replace(task.recipe, noise_multiplier=4))])
    assert distance(noisy, quiet) == pytest.approx(
        distance(by_opacus(engine, task, 4), quiet), rel=0.15
    )


def test_dp_fedavg_bounds_each_clients_effect_and_adds_noise_to_the_sum():
    world = World(rounds=1, privacy=ClientPrivacy(0.01, 0, 3, 0))
    assert distance(world.before, world.start) <= 0.01
    noisy = World(rounds=1, privacy=ClientPrivacy(0.01, 6, 3, 0)).before
    assert (noisy["fc1.weight"] - world.before["fc1.weight"]).std() == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("build", [plain, convolutional, lambda: nn.Sequential(plain())])
def test_dropout_and_smoothing_change_training_but_not_with_the_neighbours(build):
    engine = toy_engine(build)
    task = Task(engine.initial(1), np.arange(200), Recipe(epochs=20), 3)
    dropped, smooth = (
        replace(task, recipe=replace(task.recipe, **change))
        for change in ({"dropout": 0.5}, {"label_smoothing": 0.3})
    )
    usual, alone, softer = (engine.train([variant])[0] for variant in (task, dropped, smooth))
    assert_same(engine.train([replace(dropped, seed=4), dropped])[1], alone, atol=1e-4)
    assert distance(alone, usual) > 0.1
    assert (
        np.abs(engine.logits(softer, task.rows)).mean()
        < 0.7 * np.abs(engine.logits(usual, task.rows)).mean()
    )


def test_an_epsilon_is_stated_only_where_it_holds(in_empty, digits):
    trained = fuaudit.train(data=digits, defense="dp:3", **SMALL)
    assert (trained.privacy.unit, 2.9 < trained.privacy.epsilon <= 3) == ("record", True)

    def epsilon(method, **settings):
        return fuaudit.unlearn(
            method, forget="client:1", settings=settings, force=True
        ).privacy.epsilon

    assert (
        epsilon("fedaccum")
        == trained.privacy.epsilon
        < epsilon("finetune", rounds=1)
        < epsilon("retrain")
        < 6
    )
    first, second = (fuaudit.unlearn("retrain", out=f"{name}.safetensors") for name in "ab")
    assert distance(load_file(first.after), load_file(second.after)) > 1
    assert not any(
        "Epsilon" in line
        for line in fuaudit.attack(first.after, second.after, shadows=0).assumptions
    )
    assert epsilon("pga") is None
    result = fuaudit.attack("before.safetensors", "after.safetensors", shadows=4, attacks=[])
    assert any("does not cover" in line for line in result.assumptions)


def test_client_level_privacy_names_its_unit_and_is_opacus_figure(in_empty, digits):
    trained = fuaudit.train(data=digits, defense="dp-client:5", participation=0.5, **SMALL)
    assert "whole client" in trained.privacy.statement
    run = open_run(Path(), Settings(), torch.device("cpu"))
    accountant = RDPAccountant()
    accountant.history = [(run.federation.privacy.noise_multiplier, 0.5, 3)]
    assert trained.privacy.epsilon == pytest.approx(accountant.get_epsilon(1e-5), abs=0.011)
    assert fuaudit.unlearn("fedaccum", forget="client:1").privacy.epsilon is None


def test_the_noise_cannot_be_drawn_again_from_what_gets_committed(in_empty, digits):
    first, second = (fuaudit.train(data=digits, defense="dp:3", dir=name, **SMALL) for name in "ab")
    assert first.sha256 != second.sha256
    secret = json.loads(Path("a/private/run.json").read_text())["secret"]
    assert str(secret) not in Path("a/fuaudit.toml").read_text()


def test_each_client_adds_its_own_noise_to_its_update():
    quiet, noisy = (
        World(rounds=1, update_noise=sigma).history[1].updates["fc1.weight"] for sigma in (0, 0.1)
    )
    assert (noisy - quiet).flatten(1).std(1).tolist() == pytest.approx([0.1] * 3, rel=0.15)
    assert not torch.equal((noisy - quiet)[0], (noisy - quiet)[1])


def test_batch_norm_is_refused_under_dp(in_empty, refused):
    assert "BatchNorm" in refused("train --model resnet18 --defense dp:3")


def test_dp_fedavg_draws_its_participants_from_the_secret():
    world = World(rounds=1, clients={n: np.array([n]) for n in range(200)}, participation=0.5)

    def joining(secret, fresh=None):
        federation = replace(
            world.federation, recipe=Recipe(secret=secret), privacy=ClientPrivacy(1, 1, 100, secret)
        )
        return set((federation.with_new_noise(fresh) if fresh else federation).in_round(1).clients)

    public, drawn = set(world.federation.in_round(1).clients), joining(7)
    assert drawn == joining(7)
    for other in (public, joining(7 + 2**200), joining(7, fresh=1)):
        assert 60 < len(drawn ^ other) < 140


def test_every_bit_of_the_secret_changes_each_kind_of_noise():
    def kinds(secret):
        world, engine = World(rounds=1), toy_engine(plain)
        federations = [
            replace(world.federation, recipe=Recipe(secret=secret, clip=1, noise_multiplier=1)),
            replace(world.federation, recipe=Recipe(secret=secret), update_noise=0.1),
            replace(world.federation, privacy=ClientPrivacy(1, 1, 3, secret)),
        ]
        trained = engine.run([federation.trained(engine) for federation in federations])
        sent = released(
            engine.architecture, world.before, world.before, [ClipNoise(sigma=1)], secret
        )
        (masked,) = engine.run([Sifu().program(replace(world.deletion(), secret=secret))])
        return [*trained, sent, masked]

    assert max(new_secret() for _ in range(9)).bit_length() > 250
    usual = kinds(5)
    assert [distance(*pair) for pair in zip(usual, kinds(5), strict=True)] == [0] * 5
    for bit in (32, 64, 255):
        assert all(distance(*pair) > 0.1 for pair in zip(usual, kinds(5 + 2**bit), strict=True))
