"""Recording Flower, and working on the recording."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.server import SimpleClientManager
from flwr.server import strategy as older
from flwr.serverapp import strategy as newer
from helpers import assert_same, distance
from safetensors.torch import load_file
from torch import nn

import fuaudit
from fuaudit.models.state import moved
from fuaudit.runs.recording import Recording
from fuaudit.simulation.federated.history import StoredHistory, rounds_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "flower" / "simulate.py"
AUDIT = {"forget": "site-3.npz", "shadow": "spare.npz", "shadows": 8, "activation": "relu"}


def history_in(folder="run"):
    hashes = Recording.read(Path(folder)).history_sha256
    return StoredHistory(Path(folder, "history"), hashes, torch.device("cpu"))


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flower")
    subprocess.run([sys.executable, EXAMPLE], cwd=folder, check=True, timeout=240)
    return folder


@pytest.fixture
def in_recording(simulated, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(simulated, tmp_path / "flower"))


def test_the_history_rebuilds_flowers_final_model(in_recording):
    history, names = history_in(), [*Recording.read(Path("run")).sizes]
    model, joined = history[0].model, []
    for _, stored in rounds_of(history):
        model = moved(model, stored.updates, stored.weights)
        joined.append({names[client] for client in stored.clients})
    assert_same(model, torch.load("final.pt"), atol=1e-5)
    assert_same(load_file("run/before.safetensors"), torch.load("final.pt"), atol=0)
    assert len(joined) == 16
    assert {len(clients) for clients in joined} <= {5, 6}
    assert set().union(*joined[4:]) == {f"site-{n}" for n in range(8)} - {"site-5"}


def test_the_server_unlearns_alone_and_the_pair_is_audited(in_recording, cli):
    code, out, _ = cli("unlearn --dir run --method fedaccum --forget client:site-3")
    assert (code, "375 records" in out, "--shadow" in out) == (0, True, True)
    before, after = "run/before.safetensors", "run/after.safetensors"
    result = fuaudit.attack(before, after, **AUDIT)
    assert result.record.method == "fedaccum"
    assert "Shadow pairs imitate fedaccum." in result.assumptions
    assert result.checks["deletion_auc"].value > 0.6
    assert fuaudit.attack(before, before, **AUDIT).checks["influence"].verdict != "pass"
    code, out, _ = cli(f"reconstruct {before} {after} --data spare.npz --json -")
    assert code == 0
    assert json.loads(out)["kind"] == "reconstruct"


def test_distilling_trains_on_the_servers_data(in_recording):
    options = {"forget": "client:site-3", "data": "server.npz", "dir": "run", "force": True}
    bare, distilled = (
        fuaudit.unlearn("distill", settings={"distill-epochs": epochs}, **options)
        for epochs in (0, 5)
    )
    assert distilled.accuracy["after"].test > 0.8
    assert distilled.sha256 != bare.sha256
    assert load_file(distilled.after).keys() == torch.load("final.pt").keys()


def test_a_later_request_keeps_the_earlier_one(in_recording):
    fuaudit.unlearn("fedaccum", forget="client:site-3", dir="run")
    second = fuaudit.unlearn("fedaccum", forget="client:site-0", dir="run", continue_=True)
    both = ["client:site-0", "client:site-3"]
    at_once = fuaudit.unlearn("fedaccum", forget=both, dir="run", out="both.safetensors")
    assert (second.sha256, second.forgotten) == (at_once.sha256, 300)
    with pytest.raises(fuaudit.InputError, match=r"bring back.*client:site-3"):
        fuaudit.unlearn("fedaccum", forget=both[0], dir="run", force=True)
    with pytest.raises(fuaudit.InputError, match="still in the model"):
        fuaudit.unlearn("fedaccum", forget=both[1], dir="run", continue_=True, force=True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("unlearn --method federaser --forget client:site-3", "lacks: retained data"),
        ("unlearn --method distill --forget client:site-3", "--data"),
        ("unlearn --method fedaccum --forget class:3", "client:site-"),
        ("unlearn --method fedaccum --forget client:site-3 --defense prune:0.5", "defend"),
        ("attack run/before.safetensors final.pt --forget client:site-3", "--forget FILE"),
        ("train --force", "holds a recording"),
        ("compare", "holds a recording"),
    ],
)
def test_what_a_recording_cannot_serve_is_named(in_recording, refused, line, words):
    assert words in refused(line, "--dir", "run")


def test_a_recording_is_purged_and_never_overwritten(in_recording, refused):
    with pytest.raises(fuaudit.InputError, match="never replaced"):
        fuaudit.record_flower(newer.FedAvg(), "run")
    assert fuaudit.purge(dir="run").files == 17
    assert "purged" in refused("unlearn --dir run --method fedaccum --forget client:site-3")


def network(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    model(torch.randn(8, 3))
    return model


def reply(node, state):
    records = {"arrays": ArrayRecord(state), "metrics": MetricRecord({"num-examples": node})}
    return SimpleNamespace(
        has_error=lambda: False,
        content=RecordDict(records),
        metadata=SimpleNamespace(src_node_id=node),
    )


def play(strategy, rounds, start=None, state_of=lambda seed: network(seed).state_dict(), **options):
    """Each round lists the seeds of its clients' models, with None for one that is away."""
    fuaudit.record_flower(strategy, "run", **options)
    arrays = ArrayRecord(start or state_of(0))
    for number, seeds in enumerate(rounds, 1):
        strategy.configure_train(number, arrays, ConfigRecord(), None)
        replies = [reply(n, state_of(seed)) for n, seed in enumerate(seeds, 1) if seed]
        arrays = strategy.aggregate_train(number, iter(replies))[0] or arrays
    return arrays.to_torch_state_dict()


def test_node_ids_name_clients_and_an_empty_round_changes_nothing(in_empty):
    play(newer.FedAvg(fraction_train=0), [[1, 2, 3], [None] * 3, [None, 4, 5]])
    history = history_in()
    assert [stored.clients for _, stored in rounds_of(history)] == [[0, 1, 2], [], [1, 2]]
    assert history[3].weights.tolist() == pytest.approx([0.4, 0.6])
    assert distance(history[1].model, history[2].model) == 0
    after = load_file(fuaudit.unlearn("fedaccum", forget="client:3", dir="run").after)
    network(0).load_state_dict(after)
    assert_same({"v": after["1.running_var"]}, {"v": network(4).state_dict()["1.running_var"]})


@pytest.mark.parametrize(
    ("kind", "seeds", "words"),
    [(newer.FedMedian, [1, 2, 3], "more than average"), (newer.FedAvg, [1, 1], "secure")],
)
def test_updates_that_do_not_add_up_are_not_subtracted(in_empty, refused, kind, seeds, words):
    final = play(kind(fraction_train=0), [seeds])
    assert distance(load_file("run/before.safetensors"), final) < 1e-6
    assert words in refused("unlearn --dir run --method fedaccum --forget client:1")


def test_half_precision_hides_no_median(in_empty):
    def near(seed):
        noise = torch.randn(20, 20, generator=torch.Generator().manual_seed(seed))
        return {"weight": (0.1 + 3e-4 * noise).half()}

    play(newer.FedMedian(fraction_train=0), [[1, 2, 3]], state_of=near)
    assert "more than average" in Recording.read(Path("run")).obstacle


def test_a_restarted_server_goes_on_from_the_last_model_until_a_purge(in_empty):
    named = {"name_key": "num-examples"}
    last = play(newer.FedAvg(fraction_train=0), [[1, 2]], **named)
    with pytest.raises(fuaudit.InputError, match="does not end with this model"):
        play(newer.FedAvg(fraction_train=0), [[3, 4]], **named)
    strategy = newer.FedAvg(fraction_train=0)
    play(strategy, [[None, 4, 5]], last, **named)
    assert [stored.clients for _, stored in rounds_of(history_in())] == [[0, 1], [1, 2]]
    assert Recording.read(Path("run")).obstacle is None
    fuaudit.purge(dir="run")
    with pytest.raises(fuaudit.InputError, match="purged"):
        strategy.aggregate_train(2, [reply(1, last)])
    assert [*Path("run/history").glob("round*")] == []


def test_a_missing_name_stops_the_recording(in_empty):
    with pytest.raises(fuaudit.InputError, match="has no 'site'"):
        play(newer.FedAvg(fraction_train=0), [[1, 2]], name_key="site")


def test_the_older_strategies_are_recorded_too(in_empty):
    def listed(seed):
        return ndarrays_to_parameters([np.asarray(t) for t in network(seed).state_dict().values()])

    strategy = older.FedAvg(min_fit_clients=0, min_available_clients=0, min_evaluate_clients=0)
    with pytest.raises(fuaudit.InputError, match="model="):
        fuaudit.record_flower(strategy, "run")
    fuaudit.record_flower(strategy, "run", model=network(0))
    strategy.configure_fit(
        server_round=1, parameters=listed(0), client_manager=SimpleClientManager()
    )
    results = [
        (SimpleNamespace(cid=name), FitRes(Status(Code.OK, ""), listed(size), size, {}))
        for name, size in (("a", 10), ("b", 30))
    ]
    strategy.aggregate_fit(1, results, [TimeoutError()])
    after = load_file(fuaudit.unlearn("fedaccum", forget="client:b", dir="run").after)
    assert_same(after, dict(network(10).state_dict()))


def test_the_missing_extra_is_named(in_empty, monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr.common", None)
    with pytest.raises(fuaudit.InputError, match=r"fuaudit\[flower\]"):
        fuaudit.record_flower(newer.FedAvg(), "run")


@pytest.mark.parametrize("kind", [newer.FedAvg, newer.FedMedian])
def test_a_large_variance_hides_no_median(in_empty, kind):
    def with_variance(seed):
        return network(seed).state_dict() | {"1.running_var": torch.full((4,), 1e7 + 1e5 * seed)}

    play(kind(fraction_train=0), [[1, 2, 3]], state_of=with_variance)
    assert (Recording.read(Path("run")).obstacle is None) == (kind is newer.FedAvg)


def test_the_mean_of_many_clients_is_known_in_a_tensor_that_never_moves(in_empty):
    def partly_frozen(seed):
        return network(seed).state_dict() | {"0.bias": torch.full((4,), 0.7)}

    play(newer.FedAvg(fraction_train=0), [range(1, 400)], state_of=partly_frozen)
    assert Recording.read(Path("run")).obstacle is None


def test_a_request_follows_on_though_more_clients_have_joined(in_empty):
    named = {"name_key": "num-examples"}
    last = play(newer.FedAvg(fraction_train=0), [[1, 2, 3]], **named)
    fuaudit.unlearn("fedaccum", forget="client:1", dir="run")
    play(newer.FedAvg(fraction_train=0), [[None, 4, 5, 6]], last, **named)
    assert fuaudit.unlearn("fedaccum", forget="client:2", dir="run", continue_=True).forgotten == 2
