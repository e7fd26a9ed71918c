"""Other processes and other nodes, and what an interruption leaves."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import torch
from helpers import figures

import fuaudit
from fuaudit.errors import InputError
from fuaudit.references.cache import Cache
from fuaudit.report.stored import read_result
from fuaudit.simulation.engine import devices
from fuaudit.simulation.engine.ray_workers import keeping_to_this_machine
from fuaudit.simulation.federated.history import StoredHistory

PAIR = "before.safetensors", "after.safetensors"
QUICK = {"shadows": 8, "attacks": [], "cache": False}


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def alive(processes):
    with suppress(psutil.NoSuchProcess):
        return any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)
    return alive(processes)


@pytest.fixture(scope="module")
def local(trained_run):
    return figures(fuaudit.attack(*(trained_run / name for name in PAIR), workers=1, **QUICK))


def test_processes_give_the_local_result(in_run, local):
    assert figures(fuaudit.attack(*PAIR, workers=2, **QUICK)) == pytest.approx(local, abs=0.01)


def test_a_containers_quota_bounds_the_threads(monkeypatch):
    usual = torch.get_num_threads()
    torch.set_num_threads(4)
    monkeypatch.setattr(devices, "cpu_count", lambda: usual)
    devices.resolve_device("cpu")
    assert torch.get_num_threads() == min(usual, 4)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_audit_leaves_no_process_and_is_resumed(in_run, tmp_path, monkeypatch, stop):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    options = ["--shadows", "400", "--workers", "2", "--json", "result.json", "--quiet"]
    command = [sys.executable, "-m", "fuaudit", "attack", *PAIR, *options]
    # A shell's background job ignores Ctrl-C, and so would its children.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heeding) as process:
        until(lambda: any(path.suffix == ".npz" for path in Cache().entries()))
        workers = psutil.Process(process.pid).children()
        process.send_signal(stop)
        assert process.wait(20) == {signal.SIGINT: 130, signal.SIGKILL: -9}[stop]
        assert b"Traceback" not in process.stderr.read()
    assert len(workers) >= 2
    until(lambda: not alive(workers), 10)
    assert not Path("result.json").exists()
    if stop == signal.SIGKILL:
        assert fuaudit.attack(*PAIR, shadows=400, budget=1e-6).shadow_models.cached > 0


@pytest.mark.parametrize("more", [{}, {"history": "none"}, {"defense": "update-noise:0.01"}])
def test_training_goes_on_after_a_full_disk(in_empty, digits, monkeypatch, more):
    options = {"data": digits, "clients": 2, "rounds": 5, "train_size": 200} | more
    append, appended = StoredHistory.append, []

    def filling(history, latest):
        appended.append(latest.model)
        if len(appended) == 5:
            raise InputError("No space left on device")
        append(history, latest)

    monkeypatch.setattr(StoredHistory, "append", filling)
    with pytest.raises(InputError):
        fuaudit.train(dir="cut", **options)
    resumed = fuaudit.train(dir="cut", **options)
    # Round 4 again, with the same noise, and then round 5.
    assert len(appended) == 7
    assert all(torch.equal(tensor, appended[5][name]) for name, tensor in appended[4].items())
    assert not Path("cut/private/unfinished").exists()
    if "defense" not in more:
        assert resumed.sha256 == fuaudit.train(dir="whole", **options).sha256
    if not more:
        assert fuaudit.unlearn("federaser", forget="client:0", dir="cut").after.exists()


def test_other_settings_do_not_resume(in_empty, digits, monkeypatch):
    options = {"data": digits, "clients": 2, "train_size": 200}
    with monkeypatch.context() as patch:
        patch.setattr("fuaudit.runs.run.Run.finish", None)
        with pytest.raises(TypeError):
            fuaudit.train(dir="cut", rounds=4, lr=0.2, **options)
    other = fuaudit.train(dir="cut", rounds=2, **options)
    assert other.sha256 == fuaudit.train(dir="whole", rounds=2, **options).sha256
    assert len([*Path("cut/history").glob("round-*")]) == 3


def test_a_missing_extra_is_named(in_run, monkeypatch, refused):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "fuaudit[ray]" in refused("attack --no-cache --workers ray", *PAIR)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


CLUSTER = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(num_cpus=0, include_dashboard=False, ray_client_server_port=int(sys.argv[1]))
print(cluster.add_node(num_cpus=2).all_processes["raylet"][0].process.pid, flush=True)
input()
"""


@pytest.fixture
def cluster():
    """Two nodes on loopback: the address, and the second node's process."""
    port = free_port()
    command = [sys.executable, "-c", CLUSTER, str(port)]
    with keeping_to_this_machine(), TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Or it would leave its address where any later Ray looks for a cluster to join.
        os.environ["RAY_TMPDIR"] = folder
        # Ray's client server forks while gRPC's threads run, and gRPC's fork handlers can hang it.
        os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
        parent = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        try:
            yield f"ray://127.0.0.1:{port}", psutil.Process(int(parent.stdout.readline()))
        finally:
            for process in (*parent.children(recursive=True), parent):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(in_run, local, cluster):
    address, node = cluster

    def working():
        for child in node.children(recursive=True):
            with suppress(psutil.Error):
                if "".join(child.cmdline()).startswith("ray::_call"):
                    return child

    options = ["--shadows=8", "--no-cache", "--workers", address, "--json=result.json", "--no-gate"]
    command = [sys.executable, "-m", "fuaudit", "attack", *PAIR, *options]
    for _ in range(3):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            worker = until(lambda: working() or process.poll() is not None)
            if worker is not True:
                worker.kill()
            said = process.communicate(timeout=180)[1]
        # That is the cluster's own failure to start a session, before any work is sent.
        if "Initialization failure from server" not in said:
            break
    assert (worker is not True, process.returncode) == (True, 0), said
    assert "forgotten ones too, go to" in said
    result = read_result(Path("result.json"))
    assert figures(result) == pytest.approx(local, abs=0.01)


def test_ray_starts_here_for_compare_and_stops_again(in_run):
    options = {"methods": "finetune,ascent", "seeds": 1, "shadows": 4}
    before, home = set(psutil.Process().children(recursive=True)), os.environ["HOME"]
    here, there = (fuaudit.compare(workers=workers, **options).methods for workers in (1, "ray"))
    assert [figures(method) for method in there] == [
        pytest.approx(figures(method), abs=0.01) for method in here
    ]
    until(lambda: not alive(set(psutil.Process().children(recursive=True)) - before), 20)
    assert os.environ["HOME"] == home


def test_ray_keeps_to_loopback_though_it_was_imported_earlier(monkeypatch):
    from ray._private import ray_constants, services

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "the network")
    with keeping_to_this_machine():
        assert services.get_node_ip_address() == "127.0.0.1"
    assert services.get_node_ip_address() == "the network"
