import numpy as np
import pytest
import torch
from helpers import assert_same, distance
from torch import nn
from toy_federation import World, normalised, scale_round

from fuaudit import InputError
from fuaudit.models.state import moved
from fuaudit.seeds import derive
from fuaudit.simulation.engine.task import Task
from fuaudit.simulation.federated.fedavg import fedavg
from fuaudit.simulation.federated.history import StoredHistory
from fuaudit.simulation.unlearners import create_unlearner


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


@pytest.mark.parametrize(
    "settings", [{"intervall": 2}, {"interval": 0}, {"calibration-ratio": "x"}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        create_unlearner("federaser", settings)
