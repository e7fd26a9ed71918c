from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_same, distance, toy_engine
from torch import nn

from fuaudit import InputError, progress
from fuaudit.engine.task import Recipe, Task
from fuaudit.federated.fedavg import Federation, fedavg
from fuaudit.federated.history import StoredHistory
from fuaudit.models.builtin import mlp
from fuaudit.models.state import moved
from fuaudit.seeds import derive
from fuaudit.unlearners import UNLEARNERS, create_unlearner
from fuaudit.unlearners.finetune import Finetune


def normalised():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))


class World:
    def __init__(self, build=lambda: mlp((1, 6, 6), 3, [16]), rounds=6, epochs=2):
        self.engine = toy_engine(build)
        clients = {0: np.arange(40), 1: np.arange(40, 100), 2: np.arange(100, 200)}
        self.federation = Federation(clients, Recipe(epochs=epochs, batch_size=10), rounds, 5)
        self.start, self.history = self.engine.initial(self.federation.initial_seed), []
        (self.before,) = self.engine.run([fedavg(self.federation, self.start, self.history)])

    def program(self, method):
        forget = self.federation.clients[0]
        return method.program(self.engine, self.federation, forget, self.before, self.history, 1)

    def unlearn(self, name, **settings):
        return self.engine.run([self.program(create_unlearner(name, settings))])[0]


def test_a_round_is_the_mean_of_the_local_models_weighted_by_records():
    world = World(rounds=1)
    federation = world.federation
    local = [
        world.engine.train([Task(world.start, rows, federation.recipe, derive(5, 1, client))])[0]
        for client, rows in federation.clients.items()
    ]
    mean = {k: 0.2 * local[0][k] + 0.3 * local[1][k] + 0.5 * local[2][k] for k in world.start}
    assert_same(world.before, mean)


def test_the_stored_history_rebuilds_the_final_model(tmp_path):
    world, stored = World(normalised), StoredHistory(tmp_path, [], torch.device("cpu"))
    world.engine.run([fedavg(world.federation, world.start, stored)])
    assert len(list(tmp_path.glob("round-*.safetensors"))) == 7
    model = stored[0].model
    for number in range(1, 7):
        model = moved(model, stored[number].updates, stored[number].weights)
    assert_same(model, world.before, atol=1e-6)


@pytest.mark.parametrize("build", [lambda: mlp((1, 6, 6), 3, [16]), normalised])
@pytest.mark.parametrize("name", UNLEARNERS)
def test_every_method_repeats_learns_and_reads_forgotten_records_only_if_it_says_so(name, build):
    world = World(build)
    original = {key: tensor.clone() for key, tensor in world.before.items()}
    after = world.unlearn(name)
    assert_same(world.before, original, atol=0)
    assert distance(after, world.before) > 0.01
    assert world.engine.accuracy(after, np.arange(40, 200)) > 0.6
    if "forgotten data" not in UNLEARNERS[name].needs:
        world.engine.records.x[:40] = torch.nan
    assert_same(world.unlearn(name), after, atol=0)


@pytest.mark.parametrize("epochs", [1, 2, 3])
@pytest.mark.parametrize("name", ["retrain", "finetune", "federaser"])
def test_a_method_does_the_work_that_it_announces(name, epochs, monkeypatch):
    world, done = World(epochs=epochs), []
    monkeypatch.setattr(progress, "advance", done.append)
    world.unlearn(name)
    assert sum(done) == 160 * create_unlearner(name).epochs(world.federation)


def test_retraining_ignores_the_before_model_and_starts_afresh():
    world = World()
    fresh, textbook = world.unlearn("retrain"), world.unlearn("retrain", same_start=True)
    retained = world.federation.without(np.arange(40))
    assert_same(textbook, world.engine.run([fedavg(retained, world.start)])[0], atol=0)
    assert distance(fresh, world.before) > 3 * distance(textbook, world.before)
    world.before = world.start
    assert_same(world.unlearn("retrain"), fresh, atol=0)


def test_finetuning_for_no_rounds_returns_the_before_model():
    world = World()
    assert_same(world.unlearn("finetune", rounds=0), world.before, atol=0)


def test_ascent_raises_the_loss_by_as_much_as_it_is_asked_in_steps_of_a_set_length():
    world = World()

    def loss(state):
        logits = torch.from_numpy(world.engine.logits(state, np.arange(40)))
        return nn.functional.cross_entropy(logits, world.engine.records.y[:40]).item()

    assert 0.2 <= loss(world.unlearn("ascent")) - loss(world.before) < 0.25
    length = distance(world.before, {name: 0 * tensor for name, tensor in world.before.items()})
    one_step = world.unlearn("ascent", most_steps=1)
    assert distance(one_step, world.before) == pytest.approx(0.003 * length, rel=1e-3)
    assert loss(world.unlearn("ascent", heal_rounds=3)) < loss(world.unlearn("ascent"))


def scale_round(world, number, factors):
    updates = world.history[number].updates
    scaled = {k: torch.einsum("c,c...->c...", torch.tensor(factors), u) for k, u in updates.items()}
    world.history[number] = replace(world.history[number], updates=scaled)


def test_federaser_ignores_the_departed_client_and_the_rounds_between_intervals():
    world = World()
    after = world.unlearn("federaser")
    for number in range(1, 7):
        scale_round(world, number, [99.0, 1, 1] if number % 2 else [99.0, 99, 99])
    assert_same(world.unlearn("federaser"), after, atol=0)


def test_federaser_takes_each_clients_length_from_history_and_its_direction_from_calibration():
    world = World(rounds=3)
    after = world.unlearn("federaser")
    scale_round(world, 3, [1.0, -1, -1])
    assert_same(world.unlearn("federaser"), after, atol=1e-6)

    scale_round(world, 3, [1.0, 0, 1])
    one_client = world.unlearn("federaser")
    stored = world.history[3].updates
    scale_round(world, 3, [0.0, 0, 0])
    first_step = world.unlearn("federaser")
    weights = torch.tensor([0, 60 / 160, 100 / 160])
    assert_same(first_step, moved(world.start, world.history[1].updates, weights))
    for name, update in stored.items():
        length = (one_client[name] - first_step[name]).norm().item()
        assert length == pytest.approx(100 / 160 * update[2].norm().item(), rel=1e-4)


def test_a_method_reaches_only_what_it_declares():
    class Curious(Finetune):
        needs = frozenset()

    class Open(Finetune):
        needs = frozenset({"forgotten data"})

        def unlearn(self, deletion):
            return deletion.forgotten

    with pytest.raises(RuntimeError, match="before model"):
        World().program(Curious())
    assert {c: rows.tolist() for c, rows in World().program(Open()).items()} == {0: [*range(40)]}


@pytest.mark.parametrize(
    "settings", [{"intervall": 2}, {"interval": 0}, {"calibration-ratio": "x"}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        create_unlearner("federaser", settings)
