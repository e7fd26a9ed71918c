import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from safetensors import safe_open
from sklearn.metrics import roc_auc_score

import fuaudit
from fuaudit.cli.app import COMMANDS

ATTACK = "attack before.safetensors after.safetensors --shadows 4 --attacks distance-tree"
UNTOUCHED = ATTACK.replace("after.", "before.")


def test_the_demo_saves_a_result(in_empty, cli):
    code, out, _ = cli("demo --dir demo")
    assert code == 0
    assert json.loads(Path("demo/result.json").read_text())["verdict"].upper() in out
    assert "What to do next" in Path("demo/report.html").read_text()


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_ends_in_an_example(cli, command):
    code, out, _ = cli(f"{command} --help")
    assert code == 0
    assert out.splitlines()[-1].strip().startswith(f"fuaudit {command}")


def test_help_imports_nothing_heavy():
    script = "import sys; from fuaudit.cli.app import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numpy", "pandas", "pydantic"} & set(loaded)


def test_list_gives_five_named_lists(cli):
    listing = json.loads(cli("list --json -")[1])
    assert list(listing) == ["unlearners", "attacks", "defenses", "models", "datasets"]
    assert [entry["name"] for entry in listing["datasets"]][:2] == ["mnist", "adult"]
    assert "calibration-ratio=0.5" in cli("list")[1]
    assert fuaudit.list().unlearners[0].name == "retrain"


def test_scores_reproduce_the_aucs_and_a_seed_repeats(in_run, cli):
    _, out, _ = cli(ATTACK, "--json", "-", "--scores", "scores.csv")
    result, scores = json.loads(out), pd.read_csv("scores.csv")
    assert list(scores) == ["set", "row", "residual", "deletion"]
    for column in ("residual", "deletion"):
        area = roc_auc_score(scores["set"] == "forget", scores[column])
        assert result["checks"][f"{column}_auc"]["value"] == pytest.approx(area)
    assert result["schema"] == 1
    assert "client:" not in out + Path("fuaudit.toml").read_text()
    assert json.loads(cli(ATTACK, "--json", "-", "--no-cache")[1])["checks"] == result["checks"]
    assert cli(ATTACK, "--json", "-", "--seed", 1)[1] != out


def test_the_same_seed_gives_the_same_checkpoints(in_empty, cli):
    line = "unlearn --method federaser --data adult --rounds 3 --train-size 500"
    for folder, seed in [("a", 1), ("b", 1), ("c", 2)]:
        assert cli(line, "--dir", folder, "--seed", seed)[0] == 0
    a, b, c = (Path(folder, "after.safetensors").read_bytes() for folder in "abc")
    assert a == b != c
    with safe_open("a/after.safetensors", "pt") as checkpoint:
        assert not checkpoint.metadata()


def test_a_cnn_and_a_data_frame_go_through_every_step(in_empty, digits):
    table = pd.DataFrame({"ink": digits[0].mean((1, 2)), "site": ["a", "b"] * 3000, "y": digits[1]})
    for folder, options in {
        "cnn": {"data": digits, "model": "cnn", "clients": 2},
        "table": {"data": table, "partition": "by:site"},
    }.items():
        made = fuaudit.unlearn("federaser", dir=folder, rounds=3, train_size=300, **options)
        result = fuaudit.attack(made.before, made.after, shadows=4, attacks=[])
        assert result.records["forget"] == made.forgotten


def test_exit_codes_follow_the_verdict(in_run, cli):
    assert cli(UNTOUCHED, "--quiet") == (1, "", "")
    assert cli(UNTOUCHED, "--no-gate")[0] == 0


@pytest.mark.parametrize("fault", [ZeroDivisionError, SystemExit])
def test_a_crash_exits_4_and_leaves_no_earlier_pass(in_run, cli, monkeypatch, fault):
    def crash(*_):
        raise fault

    monkeypatch.setattr("fuaudit.audit.audit.read_checks", crash)
    Path("r.json").write_text('{"verdict": "pass"}')
    assert cli(ATTACK, "--json", "r.json")[0] == 4
    assert not Path("r.json").exists()


def test_a_usage_error_leaves_no_earlier_pass(in_run, refused):
    Path("r.json").write_text('{"verdict": "pass"}')
    refused(ATTACK, "--scores", "history", "--json", "r.json")
    assert not Path("r.json").exists()
    Path("r.json").write_text('{"verdict": "pass"}')
    assert "--shadowz" in refused(ATTACK, "--shadowz", "--json=r.json")
    assert not Path("r.json").exists()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("after.safetensors", ATTACK),
        ("before.safetensors", "unlearn --method finetune --force"),
        ("history/round-0003.safetensors", "unlearn --method federaser --force"),
        ("private/split.safetensors", ATTACK),
        ("digits.npz", ATTACK),
        ("private/run.json", ATTACK),
    ],
)
@pytest.mark.parametrize("kept", [None, 0, 100])
def test_a_missing_or_damaged_file_gives_one_line(in_run, refused, name, command, kept):
    path = Path(name)
    if kept is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:kept])
    assert path.name in refused(command)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --force", "never retrained"),
        ("demo --force", "run of your own"),
        ("unlearn --method retrain", "--force"),
        ("unlearn --method retrain --force --out before.safetensors", "part of the run"),
        ("unlearn --method retrain --force --rounds 3", "another --rounds"),
        ("unlearn --method retrain --force --data adult", "--data"),
        ("unlearn --method federaser --experiment --forget class:7", "use retrain, rollback"),
        ("unlearn --method nope", "Choose from"),
        (f"{ATTACK} --json after.safetensors", "Choose another name"),
        (f"{ATTACK} --limit influenze=1", "not a setting"),
        (f"{ATTACK} --limit influence=nan", "not valid"),
        (f"{ATTACK} --clients 9", "another --clients"),
        (f"{ATTACK} --json private/requests/r.json", "Choose another name"),
        (f"{ATTACK} --device cuda:99", "CUDA"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(in_run, refused, line, cause):
    def contents():
        return {path: path.read_bytes() for path in in_run.rglob("*") if path.is_file()}

    before = contents()
    assert cause in refused(line)
    assert contents() == before


def test_a_bad_request_is_refused_before_any_training(in_empty, refused):
    refused("unlearn --method retrain --forget client:99")
    assert not list(in_empty.iterdir())


def test_only_a_new_run_may_choose_the_request(in_empty, cli, refused):
    Path("fuaudit.toml").write_text("# mine\n[training]\nrounds = 2\n")
    assert "2 rounds" in " ".join(cli("train --data adult --train-size 500")[1].split())
    assert "# mine" in Path("fuaudit.toml").read_text()
    assert "--forget" in refused("unlearn --method retrain")


def test_each_after_model_is_audited_on_its_own_request(in_run, cli, refused):
    cli("unlearn --method finetune --forget random:0.05 --experiment")
    assert fuaudit.unlearn("retrain", experiment=True, out="c.safetensors").forgotten == 100
    assert json.loads(cli(ATTACK, "--json", "-")[1])["records"]["forget"] == 400
    shutil.rmtree("private/requests")
    assert "--forget" in refused(ATTACK)


@pytest.mark.parametrize(
    "setting", ["[limits]\ninfluence = 2", "[audit]\ngate = false", "[audit]\nthreat='after-only'"]
)
def test_a_found_file_cannot_loosen_the_gate_but_a_named_one_can(in_run, cli, refused, setting):
    Path("fuaudit.toml").write_text(setting)
    assert "--config" in refused(ATTACK)
    line = ATTACK.replace("distance-tree", "loss")
    assert cli(line, "--config", "fuaudit.toml")[0] in (0, 1, 3)


def test_a_request_in_the_settings_is_obeyed_and_its_file_is_never_overwritten(in_new_run, refused):
    Path("rows.txt").write_text("\n".join(map(str, range(300))))
    Path("fuaudit.toml").write_text('[data]\nforget = "client:2,rows:rows.txt"')
    with chdir(".."):
        assert 0 < fuaudit.unlearn("finetune", dir="run", force=True).forgotten < 50
    refused("unlearn --method finetune --force --json rows.txt")
    assert Path("rows.txt").read_text().startswith("0")


def test_a_newer_run_format_is_refused(in_run, refused):
    Path("private/run.json").write_text('{"format": 3}')
    assert "Upgrade" in refused(ATTACK)


def test_names_stay_text_in_the_terminal(in_empty, cli):
    _, out, _ = cli("train --data adult --rounds 1 --train-size 99 --dir", "[red]x\x1b[2J")
    assert "[red]x\\x1b[2J" in out


def test_the_shell_completes_commands():
    words = {"_FUAUDIT_COMPLETE": "complete_bash", "COMP_WORDS": "fuaudit att", "COMP_CWORD": "1"}
    done = subprocess.run([sys.executable, "-m", "fuaudit"], env=words, capture_output=True)
    assert (done.returncode, done.stdout.split()) == (0, [b"attack"])
