"""Uploads, requests that follow one another, history levels, and purging."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same
from safetensors.torch import load_file

import fuaudit
from fuaudit.simulation.engine.engine import Engine

SMALL = {"clients": 4, "rounds": 3, "train_size": 800}
QUICK = {"shadows": 4, "attacks": []}
OWN = """
def shrink(model, forget, retain, factor=0.9):
    open("ran", "a").write("x")
    model.fc1.weight.data *= factor
"""


def test_an_upload_is_saved_and_audited_as_its_own_stage(in_run, cli):
    code, out, _ = cli("unlearn --method pga --upload sent.safetensors --force")
    assert code == 0
    assert "attack before.safetensors sent.safetensors" in out
    assert "fuaudit purge" in out
    fuaudit.unlearn("pga", settings={"heal-rounds": 0}, out="cut.safetensors")
    assert_same(load_file("sent.safetensors"), load_file("cut.safetensors"), atol=0)
    result = fuaudit.attack("before.safetensors", "sent.safetensors", **QUICK)
    assert "Shadow pairs imitate pga." in result.assumptions
    assert result.verdict == "fail"


def test_a_second_request_follows_on_and_no_later_round_sees_the_first(in_run, monkeypatch):
    first = fuaudit.attack("before.safetensors", "after.safetensors", **QUICK).scores["forget"].rows
    train, seen = Engine.train, set()

    def spy(engine, tasks):
        seen.update(row for task in tasks for row in task.rows)
        return train(engine, tasks)

    monkeypatch.setattr(Engine, "train", spy)
    made = fuaudit.unlearn("finetune", forget="client:1", continue_=True, out="two.safetensors")
    assert (made.before.name, made.forgotten, len(seen)) == ("after.safetensors", 400, 1200)
    assert not seen & set(first)
    step, both = (
        fuaudit.attack(old, made.after, **QUICK) for old in (made.before, "before.safetensors")
    )
    assert (step.records["forget"], both.records["forget"]) == (400, 800)
    assert step.checks["influence"].verdict == "fail"
    assert any("Earlier requests' 400" in note for note in step.assumptions)

    seen.clear()
    third = fuaudit.unlearn("federaser", forget="client:2", continue_=True, out="three.safetensors")
    assert (third.before.name, len(seen)) == ("two.safetensors", 800)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--method finetune --continue", "still in the model"),
        ("--method distill --continue --forget client:1", "rebuilt"),
        ("--method prune --forget client:0", "whole class. Here you can use retrain"),
        ("--method knot", "--scheme knot"),
        ("--method ofu", "ontology=FILE.ttl"),
        ("--method retrain --upload u.safetensors", "These do: ascent, pga"),
        ("--method pga --upload before.safetensors", "never replaced"),
    ],
)
def test_what_a_method_cannot_do_is_refused(in_run, refused, line, cause):
    assert cause in refused(f"unlearn {line} --out x.safetensors")
    assert not Path("x.safetensors").exists()


def test_history_levels_bound_the_disk_and_the_methods(in_empty, digits):
    sizes = {}
    for level in ("none", "globals", "updates"):
        fuaudit.train(data=digits, dir=level, history=level, **SMALL)
        sizes[level] = sum(path.stat().st_size for path in Path(level).glob("history/round*"))
    assert 0 == sizes["none"] < sizes["globals"] < sizes["updates"] / 3
    for method, settings in {"amnesiac": {}, "sifu": {"sigma": 1e-30, "epsilon": 5e29}}.items():
        made = [
            fuaudit.unlearn(method, forget="client:1", settings=settings, dir=d, force=True)
            for d in ("globals", "updates")
        ]
        assert made[0].sha256 == made[1].sha256
    with pytest.raises(fuaudit.InputError, match="--history updates"):
        fuaudit.unlearn("federaser", forget="client:1", dir="globals", force=True)
    made = fuaudit.unlearn("retrain", forget="client:1", dir="none")
    assert not made.history_remains
    assert fuaudit.attack(made.before, made.after, **QUICK).records["forget"] == 200


def test_purging_deletes_the_history_and_leaves_the_audit_working(in_run, cli, refused):
    made = fuaudit.unlearn("federaser", force=True)
    assert "Deleted 13 files" in cli("purge")[1]
    assert [path.name for path in Path("history").iterdir()] == [".gitignore"]
    assert "purged" in refused("unlearn --method federaser --force")
    assert (
        "Shadow pairs imitate federaser."
        in fuaudit.attack(made.before, made.after, **QUICK).assumptions
    )
    assert fuaudit.purge().files == 0


@pytest.mark.parametrize("method", ["knot", "fedwiper"])
def test_a_method_brings_its_own_training_to_a_new_folder(in_empty, digits, method):
    made = fuaudit.unlearn(method, data=digits, clients=10, rounds=6, train_size=1500)
    assert f'scheme = "{method}"' in Path("fuaudit.toml").read_text()
    assert made.accuracy["after"].test > 0.6
    assert fuaudit.attack(made.before, made.before, **QUICK).verdict != "pass"


def test_settings_come_from_the_file_and_the_command_line_wins(in_run, refused):
    with Path("fuaudit.toml").open("a") as file:
        file.write("\n[methods.pga]\nheal-rounds = 0\nlr = 0.02\n")
    made = fuaudit.unlearn("pga", settings={"lr": "0.03"}, force=True)
    assert (made.settings["heal-rounds"], made.settings["lr"]) == (0, 0.03)
    with Path("fuaudit.toml").open("a") as file:
        file.write("[methods.pgaa]\n")
    assert "pgaa" in refused("unlearn --method pga --force")


def test_own_code_runs_only_when_it_is_named(in_run, cli, refused):
    Path("mine.py").write_text(OWN)
    assert cli("unlearn --method mine.py:shrink --set factor=0.5 --force")[0] == 0
    old, new = (load_file(f"{name}.safetensors")["fc1.weight"] for name in ("before", "after"))
    torch.testing.assert_close(new, old / 2)
    line = "attack before.safetensors after.safetensors --shadows 4"
    assert cli(line)[0] == 1
    assert Path("ran").read_text() == "x"
    assert cli(f"{line} --unlearner mine.py:shrink")[0] == 1
    assert Path("ran").read_text() == "xxx"
    with Path("fuaudit.toml").open("a") as file:
        file.write('\n[audit]\nunlearner = "mine.py:shrink"\n')
    assert "merely found" in refused(line)


def test_a_forget_query_stays_out_of_the_result(in_empty, cli):
    Path("q.rq").write_text("SELECT ?record { ?record :label :label-7 }")
    code, out, _ = cli(
        "unlearn --method ofu --set forget-query=q.rq --rounds 2 --train-size 500 --json -"
    )
    assert (code, "SELECT" in out) == (0, False)
    assert json.loads(out)["forgotten"] == pytest.approx(50, abs=20)
    Path("q.rq").unlink()
    assert fuaudit.attack("before.safetensors", "after.safetensors", **QUICK).verdict != "pass"


def test_a_run_of_the_first_release_still_opens(in_run):
    """It had none of the fields that say how much history is kept, or what a request followed."""
    manifest = json.loads(Path("private/run.json").read_text())
    del manifest["is_purged"]
    manifest["training"] = {
        k: v
        for k, v in manifest["training"].items()
        if k not in ("history", "scheme", "participation")
    }
    Path("private/run.json").write_text(json.dumps(manifest))
    (entry,) = Path("private/requests").iterdir()
    kept = ("number", "method", "settings", "terms", "rows", "kind")
    stored = json.loads(entry.read_text())
    entry.rename(entry.with_stem(stored["sha256"])).write_text(
        json.dumps({k: stored[k] for k in kept})
    )
    made = fuaudit.unlearn("federaser", forget="client:1", continue_=True, out="two.safetensors")
    assert np.isfinite(made.accuracy["after"].test)


def test_making_a_model_again_does_not_change_what_its_audit_covers(in_run):
    second = fuaudit.unlearn("retrain", forget="client:1", continue_=True)
    assert second.after.name == "after-2.safetensors"
    assert fuaudit.unlearn("retrain", out="again.safetensors").sha256 == second.sha256
    assert fuaudit.attack(second.before, second.after, **QUICK).records["forget"] == 400
    with pytest.raises(fuaudit.InputError, match="one of the inputs"):
        fuaudit.unlearn(
            "ascent", forget="client:2", continue_=True, out="again.safetensors", force=True
        )


def test_amnesiac_in_two_requests_undoes_no_step_twice(in_empty, digits):
    options = {"settings": {"heal-rounds": 0}, "data": digits, **SMALL}
    whole = fuaudit.unlearn("amnesiac", forget="client:1", experiment=True, **options)
    fuaudit.unlearn("amnesiac", forget="client:1,random:0.02", **options)
    second = fuaudit.unlearn("amnesiac", forget="client:1", continue_=True, **options)
    assert_same(load_file(second.after), load_file(whole.after))
