import numpy as np
import pytest
import torch
from helpers import assert_same, distance
from hypothesis import given
from hypothesis import strategies as st
from toy_federation import World, convolutional

from fuaudit.simulation.federated.clusters import (
    Clusters,
    assign,
    members,
    stored_clusters,
    train_cluster,
)
from fuaudit.simulation.federated.fedavg import fedavg
from fuaudit.simulation.federated.shards import Shards
from fuaudit.simulation.unlearners import create_unlearner

SIX = dict(enumerate(np.array_split(np.arange(200), 6)))


@given(st.integers(2, 40), st.integers(1, 6), st.integers(0, 99))
def test_clusters_keep_to_their_size_limits(clients, count, seed):
    sizes = np.bincount(assign(np.random.default_rng(seed).random((clients, 2)), count))
    assert len(sizes) == min(count, clients)
    assert sizes.min() >= clients // len(sizes)
    assert sizes.max() <= max(clients // 2, -(-clients // len(sizes)))


def test_similar_clients_share_a_cluster():
    places = np.array([[0, 0], [9, 1], [4, 0.5], [0.5, 0.1], [8, 0.9], [5, 0.4]])
    assert assign(places, 3).tolist() == [0, 2, 1, 0, 2, 1]


def test_knot_retrains_one_cluster_asynchronously_and_leaves_the_others():
    world, method = World(clients=SIX, scheme=Clusters(2)), create_unlearner("knot")
    homes, stored = stored_clusters(world.history[0])
    ((models, _),) = world.engine.run([method.clusters(world.deletion().limited_to(method.needs))])
    assert_same(models[1 - homes[0]], stored[1 - homes[0]], atol=0)
    rest = members(world.federation.without(world.forget), homes)[homes[0]]
    (alone,) = world.engine.run([train_cluster(world.engine, rest, world.start)])
    assert_same(models[homes[0]], alone, atol=0)
    assert distance(alone, world.engine.run([fedavg(rest, world.start)])[0]) > 0.01


def test_fedwiper_changes_one_shard_and_equals_training_without_the_client():
    world = World(convolutional, clients=SIX, scheme=Shards(3))
    after = world.unlearn("fedwiper")
    changed = {name for name in after if not torch.equal(after[name], world.before[name])}
    assert changed == {name for name in after if name.startswith("shards.0.")}
    world.engine.records.x[world.forget] = torch.nan
    assert_same(after, world.unlearn("retrain", same_start=True), atol=1e-5)


def test_a_shard_without_records_loses_its_vote():
    world = World(scheme=Shards(3))
    after = world.unlearn("fedwiper")
    assert after["votes"].tolist() == [0, 1, 1]
    assert np.exp(world.engine.logits(after, np.arange(9))).sum(1) == pytest.approx(1, abs=1e-5)
