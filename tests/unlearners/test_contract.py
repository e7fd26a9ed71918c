"""What every method owes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_same, distance
from toy_federation import SERVER, World, convolutional, normalised, ontology, plain

from fuaudit import progress
from fuaudit.simulation.federated.schemes import parse_scheme
from fuaudit.simulation.trainers import FederatedTrainer, Job
from fuaudit.simulation.unlearners import UNLEARNERS as ALL
from fuaudit.simulation.unlearners import create_unlearner
from fuaudit.simulation.unlearners.base import Uploaded
from fuaudit.simulation.unlearners.deletion import Need
from fuaudit.simulation.unlearners.finetune import Finetune

UNLEARNERS = {name: kind for name, kind in ALL.items() if kind.family in (None, "network")}
SETTINGS = {
    "ofu": {"ontology": ontology(1, 0.5, 0)},
    "rapid-retrain": {"round-share": 1, "lr": 0.003},
    "redistill": {"blends": 1500, "reach": 0.2, "lr": 0.01},
    "subspace": {"records-per-client": 2, "loss-rise": 0.3},
}


def world_for(name, build=plain, **more):
    kind = UNLEARNERS[name]
    more |= {"epochs": 6} if name == "fedwiper" else {}
    world = World(
        build, scheme=parse_scheme(f"{kind.scheme}:3" if kind.scheme else "fedavg"), **more
    )
    if kind.scopes == {"class"}:
        world.forget = world.of_class(0)
    return world, create_unlearner(name, SETTINGS.get(name))


@pytest.mark.parametrize("build", [plain, normalised, convolutional])
@pytest.mark.parametrize("name", UNLEARNERS)
def test_a_method_repeats_stays_useful_and_reads_only_what_it_declares(name, build):
    world, method = world_for(name, build)
    original = {key: tensor.clone() for key, tensor in world.before.items()}
    (after,) = world.engine.run([world.program(method)])
    assert_same(world.before, original, atol=0)
    assert {k: t.dtype for k, t in after.items()} == {k: t.dtype for k, t in original.items()}
    assert distance(after, world.before) > 0.01
    assert all((t >= 0).all() for key, t in after.items() if "running_var" in key)
    retained = world.federation.without(world.forget).rows
    assert world.engine.utility(after, retained) > 0.6

    secrets = {Need.FORGOTTEN: world.forget, Need.RETAINED: retained, Need.SERVER: SERVER}
    for need, rows in secrets.items():
        if need not in method.needs and (need, name) != (Need.SERVER, "redistill"):
            world.engine.records.x[rows] = torch.nan
    if not method.scheme:
        world.history = [kept for r in world.history if (kept := r.kept(method.history_level))]
    assert_same(world.engine.run([world.program(method)])[0], after, atol=0)


@pytest.mark.parametrize("name", UNLEARNERS)
def test_a_shadow_pair_is_made_by_the_same_code_even_if_clients_miss_rounds(name):
    world, method = world_for(name, participation=0.7)
    jobs = [Job(world.federation.clients, world.forget, world.federation.seed, (method,))] * 2
    deletion = replace(world.deletion(), seed=world.federation.seed)
    (after,) = world.engine.run([method.program(deletion)])
    for trained in FederatedTrainer(world.engine, world.federation).train(jobs):
        assert_same(trained.afters[0].weights, after, atol=1e-3)


@pytest.mark.parametrize(
    "name", [n for n, kind in UNLEARNERS.items() if issubclass(kind, Uploaded)]
)
def test_an_upload_is_what_the_method_gives_when_cut_short(name):
    world, method = world_for(name)
    world.forget = np.arange(0, 200, 9)
    world.engine.run([world.program(method.under({"heal-rounds": 2}))])
    tally = world.last.tally
    assert (tally.rounds, tally.bytes_sent > 0) == (2, True)
    assert_same(world.engine.run([world.program(method.until_upload())])[0], tally.upload, atol=0)


def test_no_two_methods_give_the_same_model():
    afters = {}
    for name in UNLEARNERS.keys() - {"fedwiper"}:
        world, method = world_for(name)
        (afters[name],) = world.engine.run([world.program(method)])
    for name, after in afters.items():
        assert all(distance(after, afters[other]) > 1e-3 for other in afters if other != name), name


@pytest.mark.parametrize("epochs", [1, 2, 3])
@pytest.mark.parametrize("name", ["retrain", "finetune", "federaser", "rollback", "rapid-retrain"])
def test_a_method_does_the_work_that_it_announces(name, epochs):
    world, done = World(epochs=epochs), []
    with progress.muted(done.append):
        world.unlearn(name)
    assert sum(done) == 160 * create_unlearner(name).epochs(world.federation)


def test_a_method_reaches_only_what_it_declares():
    class Curious(Finetune):
        needs = frozenset()

    with pytest.raises(RuntimeError, match="before model"):
        World().program(Curious())
