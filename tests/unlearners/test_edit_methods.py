from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_same, distance, toy_engine
from torch import nn
from toy_federation import World, convolutional, normalised, ontology, plain

from fuaudit import InputError
from fuaudit.data.records import Records
from fuaudit.models.state import added, mean_of
from fuaudit.simulation.engine.gradients import as_matrix
from fuaudit.simulation.engine.per_record import fisher
from fuaudit.simulation.unlearners import create_unlearner
from fuaudit.simulation.unlearners.prune import tf_idf
from fuaudit.simulation.unlearners.rapid_retrain import FisherSteps
from fuaudit.simulation.unlearners.relabel import wrong_labels


def limited(world, name, **settings):
    method = create_unlearner(name, settings)
    return method, world.deletion().limited_to(method.needs)


@pytest.mark.parametrize("build", [plain, convolutional])
def test_the_fisher_is_the_mean_square_of_each_records_gradient(build):
    engine = toy_engine(build)
    module, (x, y) = build().eval(), (engine.records.x[:7], engine.records.y[:7])
    each = [
        torch.autograd.grad(
            nn.functional.cross_entropy(module(x[[at]]), y[[at]]), [*module.parameters()]
        )
        for at in range(7)
    ]
    squares = [torch.stack(gradients).square().mean(0) for gradients in zip(*each, strict=True)]
    expected = dict(zip(dict(module.named_parameters()), squares, strict=True))
    assert_same(fisher(engine, module.state_dict(), torch.arange(7)), expected)


def test_rapid_retraining_sees_curvature_where_gradients_cancel():
    engine = toy_engine(lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 2)))
    engine = engine.on(Records(torch.ones(2, 1, 6, 6), torch.arange(2)))
    state = {name: 0 * tensor for name, tensor in engine.initial(0).items()}
    gradients = {name: torch.ones_like(tensor) for name, tensor in state.items()}
    FisherSteps(engine, state, damping=0.25)(state, gradients, torch.arange(2))
    # The two records' gradients are 0.5 and -0.5, so the Fisher is 0.25.
    assert_same(gradients, {name: torch.full_like(t, 2) for name, t in state.items()})


def test_pga_starts_from_the_other_clients_model_and_stays_in_its_ball():
    world = World()
    local = [added(world.history[5].model, world.history[6].update_of(client)) for client in (1, 2)]
    reference = mean_of(local, [60, 100])
    assert_same(world.unlearn("pga", radius_share=0, heal_rounds=0), reference)
    near, far = (
        world.unlearn("pga", radius_share=s, stop_distance=99, heal_rounds=0)
        for s in (0.001, 0.004)
    )
    assert distance(far, reference) == pytest.approx(2 * distance(near, reference), rel=1e-3)
    assert world.loss(far) > world.loss(near) > world.loss(reference)
    assert distance(world.unlearn("pga", stop_distance=0.2, heal_rounds=0), reference) < 0.6


def test_amnesiac_on_a_whole_client_is_the_subtraction_that_distill_starts_with():
    world = World()
    subtracted = world.unlearn("distill", distill_epochs=0)
    assert_same(world.unlearn("amnesiac", heal_rounds=0), subtracted)
    assert_same(world.unlearn("eg"), subtracted)


@pytest.mark.parametrize("build", [plain, lambda: nn.Sequential(plain())])
def test_eg_keeps_the_batch_mates_gradients_where_amnesiac_drops_them(build):
    world = World(build, rounds=1, epochs=1, batch_size=200)
    world.forget = np.arange(30, 50)
    retrained = world.unlearn("retrain", same_start=True)
    expected = {k: t + 0.9 * (retrained[k] - t) for k, t in world.start.items()}
    assert_same(world.unlearn("eg"), expected, atol=1e-6)
    only_client_2 = added(world.start, world.history[1].update_of(2), 0.5)
    assert_same(world.unlearn("amnesiac", heal_rounds=0), only_client_2, atol=1e-6)


def test_eg_refuses_momentum():
    world = World(rounds=1)
    heavy = replace(world.federation, recipe=replace(world.federation.recipe, momentum=0.9))
    assert "plain SGD" in create_unlearner("eg").obstacle(world.engine, heavy)


def test_ofu_spares_a_record_in_proportion_to_its_relevance():
    world = World()
    by_eg = world.unlearn("eg")
    assert_same(world.unlearn("ofu", ontology=ontology(0, 0, 0), heal_rounds=0), by_eg)
    spared = world.unlearn("ofu", ontology=ontology(0, 0.8), heal_rounds=0)
    world.forget = np.intersect1d(world.forget, world.of_class(1))
    of_class_1 = added(world.unlearn("eg"), world.before, -1)
    assert_same(spared, added(by_eg, of_class_1, -0.5 * 0.8))


def test_relabelling_never_draws_the_true_label_and_teaches_the_wrong_ones():
    labels = np.arange(3000) % 3
    drawn = wrong_labels(labels, 3, np.random.default_rng(0))
    assert {*zip(labels, drawn, strict=True)} == {
        (a, b) for a in range(3) for b in range(3) if a != b
    }
    world = World()
    after = world.unlearn("relabel", local_epochs=100, rate=2, heal_rounds=0)
    assert world.engine.utility(after, world.forget) < 0.05


def test_dni_learns_noise_that_beats_random_noise_and_recovers_with_every_client():
    world = World()
    engine, rows = world.engine, np.arange(40)
    x, y = engine.records.x[rows], engine.records.y[rows]
    noise = create_unlearner("dni", {"penalty": 0.1}).learnt_noise(engine, world.before, x, y, 0)
    shuffled = noise.flatten(1)[:, np.random.default_rng(0).permutation(36)].view(x.shape)
    learnt, random = (
        engine.margins(world.before, rows, shift).mean() for shift in (noise, shuffled)
    )
    assert learnt < random - 1
    after = world.unlearn("dni")
    assert world.last.tally.rounds == 1
    assert world.loss(world.last.tally.upload) > 1.3 * world.loss(world.before)
    assert distance(after, world.unlearn("dni", penalty=0.1)) > 0.01


@pytest.mark.parametrize("build", [plain, normalised])
def test_ewc_shrinks_the_drift_of_the_weights_that_matter(build):
    world = World(build)
    stiffness = fisher(world.engine, world.before, torch.arange(40))

    def drift(penalty):
        after = world.unlearn("sga-ewc", penalty=penalty, loss_rise=99, most_epochs=2)
        return sum(
            (weight * (after[k] - world.before[k]) ** 2).sum() for k, weight in stiffness.items()
        )

    assert drift(0) > drift(100) > 3 * drift(1e4)
    assert world.loss(world.unlearn("sga-ewc", penalty=0)) > world.loss(world.before) + 0.1


def test_subspace_leaves_the_sampled_records_logits_as_they_were():
    world = World()
    method, deletion = limited(world, "subspace", energy=1, records_per_client=3)
    (after,) = world.engine.run([method.unlearn(deletion)])
    rows = method.sampled(deletion)
    np.testing.assert_allclose(
        world.engine.logits(after, rows), world.engine.logits(world.before, rows), atol=1e-3
    )
    for name, basis in method.bases(deletion).items():
        assert (
            (as_matrix(after, name) - as_matrix(world.before, name)) @ basis.T
        ).abs().max() < 1e-4
    assert world.loss(after) > world.loss(world.before) + 0.1


def test_pruning_prefers_a_channel_of_one_class_to_a_stronger_one_of_all():
    activations = torch.tensor([[5.0, 4, 0, 0], [5, 0, 4, 0], [5, 0, 0, 4]])
    assert tf_idf(activations, 0).argmax() == 1


@pytest.mark.parametrize(("build", "layers"), [(plain, {"fc1"}), (convolutional, {"0", "1"})])
def test_pruned_channels_stay_zero_through_recovery_training(build, layers):
    world = World(build)
    world.forget = world.of_class(0)
    method, deletion = limited(world, "prune")
    channels, after = method.channels(deletion), world.unlearn("prune")
    assert channels.keys() == layers
    for layer, zeroed in channels.items():
        assert not after[f"{layer}.weight"][zeroed].any()
        assert not after[f"{layer}.bias"][zeroed].any()
        assert after[f"{layer}.bias"].count_nonzero() == len(after[f"{layer}.bias"]) - len(zeroed)


def test_a_users_method_gets_copies_and_its_settings():
    def shrink(model, forget, retain, factor=1.0):
        assert (len(forget[1]), len(retain[1])) == (40, 160)
        forget[0].zero_()
        model.fc2.weight.data *= factor

    world = World()
    after = world.unlearn(shrink, factor="0.5")
    assert_same(after, world.before | {"fc2.weight": world.before["fc2.weight"] / 2})
    assert world.engine.records.x[:40].any()
    with pytest.raises(InputError, match="factr"):
        world.unlearn(shrink, factr=1)
