from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_same, distance
from toy_federation import SERVER, World, scale_round

from fuaudit.models.state import added, moved
from fuaudit.seeds import derive
from fuaudit.simulation.federated.fedavg import one_round
from fuaudit.simulation.unlearners import create_unlearner
from fuaudit.simulation.unlearners.fedrecover import hessian_product


def late_joiner():
    """A world in which the departing client missed the first rounds."""
    world = World(clients=dict(enumerate(np.split(np.arange(200), 10))), participation=0.4)
    joined = {c: n for n in range(6, 0, -1) for c in world.history[n].clients}
    client = max(joined, key=joined.get)
    world.forget = world.federation.clients[client]
    assert joined[client] > 2
    return world, joined[client]


def test_rollback_is_retraining_without_the_rounds_before_the_client_came():
    world, first = late_joiner()
    after = world.unlearn("rollback")
    assert world.last.tally.rounds == 6 - first + 1
    assert_same(after, world.unlearn("retrain", same_start=True), atol=0)


def test_fedaccum_adds_the_others_stored_updates_as_they_are():
    world = World(rounds=3)
    weights = torch.tensor([0, 60 / 160, 100 / 160])
    expected = moved(
        moved(world.start, world.history[1].updates, weights), world.history[3].updates, weights
    )
    assert_same(world.unlearn("fedaccum", interval=2), expected)
    assert world.last.tally.bytes_sent == 0


def test_distill_subtracts_without_renormalising_then_follows_the_teacher_and_not_the_labels():
    world = World()
    expected = world.before
    for stored in world.history[1:]:
        expected = added(expected, stored.update_of(0), -0.2)
    assert_same(world.unlearn("distill", distill_epochs=0), expected)

    def gap(state):
        return np.abs(
            world.engine.margins(state, SERVER) - world.engine.margins(world.before, SERVER)
        ).mean()

    after = world.unlearn("distill", distill_epochs=30, rate=1)
    assert gap(after) < gap(expected) / 2
    world.engine.records.y[SERVER] = 0
    assert_same(world.unlearn("distill", distill_epochs=30, rate=1), after, atol=0)


def test_fedrecovers_product_is_with_the_hessian_and_not_its_inverse():
    rng = torch.Generator().manual_seed(0)
    hessian = torch.diag(torch.linspace(1, 9, 20))
    pairs = [(s, hessian @ s) for s in torch.randn(2, 20, generator=rng)]
    torch.testing.assert_close(hessian_product(pairs, pairs[1][0]), pairs[1][1], atol=1e-4, rtol=0)


def test_fedrecover_asks_only_in_exact_rounds_and_beats_the_stored_updates():
    world = World(rounds=12)
    exact = world.unlearn("retrain", same_start=True)
    every_round = world.last.tally.bytes_sent
    assert_same(world.unlearn("fedrecover", period=1), exact, atol=1e-5)
    estimated = world.unlearn("fedrecover", warm_up=4, period=99, final_rounds=0, tolerance=0)
    assert world.last.tally.bytes_sent == every_round * 4 / 12
    assert distance(estimated, exact) < distance(world.unlearn("fedaccum"), exact)
    world.unlearn("fedrecover", warm_up=4, period=99, final_rounds=0, tolerance=0.5)
    assert world.last.tally.bytes_sent == every_round


def test_sifu_without_noise_restarts_where_rollback_does_and_with_it_later():
    world, first = late_joiner()
    assert_same(world.unlearn("sifu", sigma=0, accuracy_gap=1), world.history[first - 1].model)
    method = create_unlearner("sifu", {"epsilon": 1e4})
    assert method.last_maskable_round(world.deletion().limited_to(method.needs)) == 6
    noisy = world.unlearn("sifu", epsilon=1e4, accuracy_gap=1)
    assert (noisy["fc1.weight"] - world.before["fc1.weight"]).std() == pytest.approx(0.05, rel=0.1)


def test_s2u_is_an_ordinary_round_at_scale_one_and_linear_in_the_scale():
    world = World()
    none, half, whole = (world.unlearn("s2u", target_scale=a, heal_rounds=0) for a in (0, 0.5, 1))
    everyone = replace(world.federation, seed=derive(1, "s2u"))
    assert_same(whole, world.engine.run([one_round(everyone, world.before, 7)])[0].model)
    assert_same(half, {name: (none[name] + whole[name]) / 2 for name in none})
    assert distance(none, whole) > 0.05


def test_a_replay_that_strays_from_the_stored_update_is_refused():
    world = World()
    scale_round(world, 2, [-1.0, 1, 1])
    with pytest.raises(Exception, match="Replaying round 2"):
        world.unlearn("amnesiac")
