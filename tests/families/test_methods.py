"""What tells each family's method from its neighbours."""

from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from fuaudit.simulation.families import trees
from fuaudit.simulation.families.gaussian import moments_of, refitted, walk
from fuaudit.simulation.families.recommender import LOGGED, Updates
from fuaudit.simulation.unlearners import create_unlearner


def test_revfrf_replaces_the_partys_subtrees_and_nothing_else(federation_of):
    run, before, deleting = federation_of(
        data="adult", model="party-forest(trees=6)", train_size=2000
    )
    forest, method = run.learner, create_unlearner("revfrf")
    after = method.apply(forest, deleting(run.federation.clients[2], method))
    assert forest.is_sound(after)
    rows, shift = np.arange(3000), torch.zeros(3000, forest.width)
    shift[:, forest.inputs_owned_by([2])] = 3 * torch.randn(3000, 1)
    for model, reacts in ((before, True), (after, False)):
        assert (forest.margins(model, rows) != forest.margins(model, rows, shift)).any() == reacts

    def compared(old, new):
        """Nodes that were kept, and subtrees that grew again."""
        assert torch.equal(before["counts"][old].round(), after["counts"][new].round())
        if before["owner"][old] == 2:
            return np.array([0, after["feature"][new] != trees.LEAF])
        assert all(before[name][old] == after[name][new] for name in ("feature", "threshold"))
        if before["feature"][old] == trees.LEAF:
            return np.array([1, 0])
        return sum(map(compared, before["children"][old], after["children"][new]), np.array([1, 0]))

    kept, regrown = sum(map(compared, before["roots"], after["roots"]))
    assert kept > 50
    assert regrown > 10


def test_kmeans_keeps_the_centres_before_the_first_deleted_one(federation_of, digits):
    run, _, deleting = federation_of(data=digits, model="kmeans", clients=2, train_size=400)
    method, rows = create_unlearner("kmeans"), run.federation.clients[0]
    old = deleting(rows[:1], method).history[0].extras["centres/0"].numpy()
    spared = method.centres(run.learner, deleting(np.setdiff1d(rows, old)[:50], method))
    assert spared[0].tolist() == old.tolist()
    new = method.centres(run.learner, deleting(old[4:5], method))[0]
    assert new[:4].tolist() == old[:4].tolist()
    assert old[4] not in new
    assert new[5:].tolist() != old[5:].tolist()


def test_kmeans_draws_its_centres_as_retraining_would(federation_of):
    x = np.random.default_rng(0).exponential(size=(40, 2))
    run, _, deleting = federation_of(
        data=(x, np.arange(40) % 2), model="kmeans(k=2)", clients=1, train_size=4
    )
    method, rows, rng = create_unlearner("kmeans"), run.federation.rows, np.random.default_rng(0)
    deletion, unlearned, retrained = deleting(rows[:1], method), Counter(), Counter()
    for seed in range(1500):
        first = run.learner.seeded_centres(rows, rows[:0], rng)
        deletion.history[0].extras["centres/0"] = torch.from_numpy(first)
        unlearned[tuple(method.centres(run.learner, replace(deletion, seed=seed))[0])] += 1
        retrained[tuple(run.learner.seeded_centres(rows[1:], rows[:0], rng))] += 1
    assert len(retrained) > 3
    assert (unlearned - retrained).total() / 1500 < 0.07


def test_fedlus_interference_lowers_both_tables_further_than_decay(federation_of, triples):
    run, before, deleting = federation_of(data=triples, model="graph", rounds=8, batch_size=128)
    graph, forget = run.learner, run.federation.rows[::10]

    def ranks(model):
        local, shared = model["local_entities"], model["entities"]
        alone = {"entities": local.mean(0)}, {"local_entities": shared.expand_as(local)}
        return np.array([graph.utility(model | tables, forget) for tables in alone])

    def unlearned(**settings):
        method = create_unlearner("fedlu", settings)
        return method.apply(graph, deleting(forget, method))

    interfered, decayed = unlearned(decay_epochs=0), unlearned(interference_epochs=0)
    assert (ranks(interfered) < np.minimum(ranks(before), ranks(decayed)) - 0.01).all()
    assert torch.equal(unlearned()["relations"], before["relations"])


def test_fru_steps_by_the_logged_length_and_never_reads_the_departed(federation_of, ratings):
    run, _, deleting = federation_of(data=ratings, model="recommender", rounds=3)
    recommender, method, plan = run.learner, create_unlearner("fru"), run.federation
    deletion, models = deleting(run.federation.clients[0], method), []
    (user,) = recommender.records.x[run.federation.clients[0], 0].unique()
    start, users = recommender.start(plan)
    sent = recommender.on_devices(start, users, plan, 0, 10)
    logs = [Updates(**deletion.history[number].extras) for number in range(3)]
    assert torch.equal(logs[0].owners.bincount(), (LOGGED * sent.owners.bincount()).long())
    lengths = [updates.rows[updates.owners == user].norm(dim=1) for updates in (logs[0], sent)]
    assert lengths[0].min() >= lengths[1].median()

    for log in logs:
        log.rows[log.owners == user] = log.scorers[log.devices == user] = torch.nan
    deletion.tally.watch = models.append
    after = method.apply(recommender, deletion)
    assert set(after) == {"items", "scorer"}
    for old, new, log in zip([start, *models], models, logs, strict=False):
        logged = log.of(log.devices[log.devices != user]).mean(recommender.items)["items"].norm()
        assert (new["items"] - old["items"]).norm() == pytest.approx(logged.item(), rel=1e-4)


def test_removing_a_factor_gives_the_exact_posterior_of_a_gaussian_mean():
    rng = torch.Generator().manual_seed(0)
    held = [1 + torch.randn(count, 3, generator=rng, dtype=torch.float64) for count in (5, 9, 20)]
    posterior = torch.tensor([[0.0] * 3, [0.5] * 3], dtype=torch.float64)
    factors = [0 * posterior] * 3
    for at in (0, 2, 1, 0):

        def loss(mean, variance, x=held[at]):
            return ((x - mean) ** 2 + variance).sum() / 2

        old, factors[at] = factors[at], refitted(posterior, factors[at], loss, 200)
        posterior = posterior - old + factors[at]
    found, rest = moments_of(posterior - factors[1]), torch.cat(held[::2])
    assert found["variance"].tolist() == pytest.approx([1 / 25.5] * 3, rel=2e-3)
    assert found["mean"].tolist() == pytest.approx((rest.sum(0) / 25.5).tolist(), rel=2e-3)


def test_bayes_vi_subtracts_the_factor_and_reads_no_record(federation_of):
    run, before, deleting = federation_of(data="adult", model="gaussian", clients=3, train_size=600)
    method = create_unlearner("bayes-vi")
    deletion = deleting(run.federation.clients[1], method)
    run.learner.records.x[:] = torch.nan
    after, factor = method.apply(run.learner, deletion), deletion.history[0].extras["factor/1"]
    assert torch.allclose(1 / after["variance"], 1 / before["variance"] - factor[1], atol=1e-3)
    assert after["variance"].mean() > before["variance"].mean()


def test_the_walk_visits_a_hub_no_more_than_a_leaf():
    visits = np.bincount([*islice(walk(5, "star", np.random.default_rng(0)), 10_000)])
    assert visits / 10_000 == pytest.approx([0.2] * 5, abs=0.04)


def test_forget_svgd_raises_the_loss_without_the_retained_records(federation_of, digits):
    run, before, deleting = federation_of(
        data=digits, model="particles", clients=2, train_size=600, rounds=2, epochs=40
    )
    method, forget = create_unlearner("forget-svgd"), run.federation.clients[1]
    assert run.learner.utility(before, np.arange(6000)) > 0.75
    run.learner.records.x[run.federation.clients[0]] = torch.nan
    after = method.apply(run.learner, deleting(forget, method))
    old, new = (
        np.logaddexp(0, -run.learner.margins(model, forget)).mean() for model in (before, after)
    )
    assert new > 1.05 * old
    gaps = [torch.pdist(model["particles"].flatten(1)).min() for model in (before, after)]
    assert gaps[1] > 0.5 * gaps[0] > 0.1
