"""A command that is killed, or finds the disk full, at any write can simply be run again."""

import errno
import os
import shutil
import sys
import warnings
from contextlib import chdir
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import people

import fuaudit
from fuaudit.cli.app import run
from fuaudit.files import sha256
from fuaudit.runs.ledger import Ledger
from fuaudit.runs.recording import Recorder, Recording
from fuaudit.runs.run import open_run
from fuaudit.settings import Settings, TrainingOptions

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")

NEW = "--data ../people.csv --label income --drop id --model mlp:4 --partition by:site --rounds 2"
STOPPED = 99
# What is done first, and then the command that is stopped.
COMMANDS = {
    "train": ([], f"train {NEW}"),
    "train a family": ([], "train --data ../people.csv --label income --drop id --model tree"),
    "unlearn in a new folder": ([], f"unlearn --method retrain {NEW}"),
    "unlearn with an upload": (
        [f"train {NEW}"],
        "unlearn --method pga --forget client:east --upload sent.safetensors",
    ),
    "replace": ([f"unlearn --method retrain {NEW}"], "unlearn --method finetune --force"),
    "continue": (
        [f"unlearn --method retrain {NEW}"],
        "unlearn --method finetune --forget client:west --continue",
    ),
    "purge": ([], "purge"),
    "attack": (
        [f"unlearn --method retrain {NEW}"],
        "attack before.safetensors after.safetensors --shadows 0 --no-gate --scores s.csv",
    ),
}


def stopped_at(write, how, work):
    """Whether `work`, in a child, got as far as that change to this folder."""
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == STOPPED
    writes, here = count(), str(Path.cwd())

    def watch(event, arguments):
        # Every file gets its name by a rename. Once the lock goes, the command is done.
        is_change = event in ("os.rename", "os.remove") and Path(arguments[0]).exists()
        is_change = is_change and Path(arguments[0]).name != "lock"
        if is_change and os.path.realpath(arguments[0]).startswith(here) and next(writes) == write:
            if how == "killed":
                os._exit(STOPPED)
            raise OSError(errno.ENOSPC, "No space left on device")

    try:
        torch.set_num_threads(1)
        sys.addaudithook(watch)
        work()
    finally:
        os._exit(STOPPED if next(writes) > write else 0)


def state():
    """All that a later command can tell of the folder."""
    ledger, found = Ledger(Path()), open_run(Path(), Settings(), torch.device("cpu"))
    models = {path.name: sha256(path) for path in Path().glob("*.safetensors")}
    assert not ledger.served or ledger.file_of(ledger.served[-1])
    served = [(entry.sha256, entry.rows, entry.terms) for entry in ledger.served]
    history = [found.history[at].clients for at in range(len(found.history))]
    return models, served, history, found.manifest.client_names, found.split.erased.tolist()


@pytest.mark.parametrize("how", ["killed", "disk full"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_that_is_stopped_at_any_write_can_be_run_again(in_empty, name, how):
    setup, line = COMMANDS[name]
    words = [*line.split(), "--quiet"]
    people().to_csv("people.csv", index=False)
    Path("start").mkdir()
    with chdir("start"):
        assert [run([*earlier.split(), "--quiet"]) for earlier in setup] == [0] * len(setup)
        if name == "purge":
            options = {"label": "income", "drop": ["id"], "partition": "by:site", "rounds": 2}
            fuaudit.unlearn("pga", data=people(), upload="sent.safetensors", **options)
    with chdir(shutil.copytree("start", "whole")):
        assert run(words) == 0
        expected = state()
    for write in count():
        with chdir(shutil.copytree("start", f"stopped-{write}")):
            if not stopped_at(write, how, lambda: run(words)):
                break
            if setup:
                state()
            was_trained = line.startswith("train") and Path("private/run.json").exists()
            assert run(words) == (2 if was_trained else 0), write
            assert state() == expected, write
            fuaudit.purge()
            hidden = [path.name for path in Path().rglob(".*") if path.name != ".gitignore"]
            assert [name for name in hidden if "s.csv" not in name] == [], write
            assert not [*Path("private").glob("unfinished/*")], write
            if name == "purge":
                assert "east" not in set(pd.read_parquet("private/data.parquet").site)
    assert write >= (1 if name == "attack" else 3)


def test_a_recording_that_is_killed_at_any_write_goes_on_from_its_before_model(in_empty):
    def serve():
        from safetensors.torch import load_file

        saved = Path("before.safetensors")
        model = load_file(saved) if saved.exists() else {"weight": torch.zeros(2, 2)}
        recorder = Recorder(Path(), "FedAvg", TrainingOptions(), True)
        while model["weight"][0, 0] < 3:
            recorder.begin_round(model)
            replies = {f"site-{n}": ({"weight": model["weight"] + 2 * n}, 5) for n in (0, 1)}
            model = {"weight": model["weight"] + 1}
            recorder.end_round(replies, model)

    for write in count():
        Path(str(write)).mkdir()
        with chdir(str(write)):
            if not stopped_at(write, "killed", serve):
                break
            serve()
            recording = Recording.read(Path())
            assert (len(recording.history_sha256), recording.updates) == (4, 6), write
            assert recording.obstacle is None
    assert write > 12


def test_two_requests_at_once_are_both_kept(in_empty):
    people().to_csv("people.csv", index=False)
    Path("run").mkdir()
    with chdir("run"):
        assert run(["unlearn", "--method", "retrain", "--quiet", *NEW.split()]) == 0
        children = []
        for site in ("north", "west"):
            with warnings.catch_warnings(action="ignore"):
                children.append(os.fork())
            if not children[-1]:
                torch.set_num_threads(1)
                line = (
                    f"unlearn --method finetune --set rounds=60 --continue --forget client:{site}"
                )
                os._exit(run([*line.split(), "--quiet"]))
        assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]
        served = Ledger(Path()).served
    assert [entry.file for entry in served] == [f"after{n}.safetensors" for n in ("", "-2", "-3")]
    assert sorted(served[-1].terms) == ["client:east", "client:north", "client:west"]
