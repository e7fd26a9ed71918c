"""Audits of the example pair, which plain PyTorch made."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import fuaudit
from fuaudit.settings_file import read_settings

SETS = "--forget deleted.csv --shadow spare.csv --label outcome"
QUICK = "--retain kept.csv --optimizer adam --lr 0.005 --epochs 30 --batch-size 64 --shadows 4"
ATTACK = f"attack old.pt new.pt {SETS} {QUICK}"
OWN_CODE = """
import pandas as pd, torch
from pathlib import Path
Path("ran").touch()
print("chatter")

class Net(torch.nn.Sequential):
    def __init__(self, width):
        super().__init__(torch.nn.Linear(39, width), torch.nn.ReLU(), torch.nn.Linear(width, 2))
    def forward(self, x):
        return self[0](x), super().forward(x).softmax(1)

def encode(table):
    training = pd.concat(map(pd.read_csv, ["deleted.csv", "kept.csv"])).select_dtypes("number")
    scaled = (table[training.columns] - training.mean()) / training.std(ddof=0)
    return pd.get_dummies(table.assign(**scaled))
"""


@pytest.fixture
def audit(in_example, cli):
    def call(line=ATTACK):
        code, out, err = cli(line, "--json", "-")
        assert code in (0, 1, 3), err
        return json.loads(out)

    return call


def values(result):
    return {name: check["value"] for name, check in result["checks"].items()}


def edit_tables(change, names=("deleted", "kept", "spare")):
    for name in names:
        change(pd.read_csv(f"{name}.csv")).to_csv(f"{name}.csv", index=False)


def edit_weights(name, change):
    state = torch.load(name)
    change(state)
    torch.save(state, name)


def test_two_checkpoints_and_two_tables_are_enough(audit):
    result = audit(f"attack old.pt new.pt {SETS}")
    assert result["checks"]["influence"]["low"] < 0 < result["checks"]["influence"]["high"]
    assert result["controls"]["shadows_resemble_before"]["holds"]
    assert "with relu, fed with one-hot categories after the numbers" in result["assumptions"][0]
    assert "fitted" in result["assumptions"][1]
    assert audit(f"attack old.pt old.pt {SETS}")["verdict"] != "pass"


def test_with_the_retained_records_the_verdict_is_right_both_ways(audit):
    known = f"{SETS} --retain kept.csv"
    assert audit(f"attack old.pt new.pt {known}")["checks"]["influence"]["verdict"] == "pass"
    assert audit(f"attack old.pt old.pt {known}")["checks"]["influence"]["verdict"] == "fail"


def test_a_wrong_recipe_is_inconclusive_and_says_why(audit):
    result = audit(f"{ATTACK} --lr 0.000001")
    assert result["verdict"] == "inconclusive"
    assert not result["controls"]["shadows_resemble_before"]["holds"]
    assert any("recipe" in step for step in result["next_steps"])


def test_the_pair_and_the_tables_give_the_same_result_in_other_forms(audit):
    expected = values(audit())
    np.savez("old.npz", *(tensor.numpy() for tensor in torch.load("old.pt").values()))
    wrapped = {f"module._orig_mod.{name}": tensor for name, tensor in torch.load("new.pt").items()}
    safetensors.torch.save_file(wrapped, "new.safetensors")
    deleted = pd.read_csv("deleted.csv").rename(columns=str.upper).iloc[:, ::-1]
    Path("deleted.csv").write_text("Erased\n\n" + deleted.to_csv(sep=";"), "utf-8-sig")
    pd.read_csv("spare.csv").to_parquet("spare.parquet")
    pd.read_csv("kept.csv").to_excel("kept.xlsx")
    line = ATTACK.replace("old.pt new.pt", "old.npz new.safetensors")
    assert (
        values(audit(line.replace("spare.csv", "spare.parquet").replace("kept.csv", "kept.xlsx")))
        == expected
    )


def test_a_request_can_pick_from_the_training_records(audit):
    expected = values(audit())
    training = pd.concat(map(pd.read_csv, ["deleted.csv", "kept.csv"]))
    training.assign(id=[f"p{n}" for n in range(1600)]).to_csv("all.csv", index=False)
    Path("rows.txt").write_text("\n".join(map(str, range(400))))
    Path("ids.txt").write_text("id\n" + "\n".join(f"p{n}" for n in range(400)))
    recipe = {"optimizer": "adam", "lr": 0.005, "epochs": 30, "batch_size": 64, "shadows": 4}
    for request in ("rows:rows.txt", "where:id in ids.txt"):
        sets = {"data": "all.csv", "forget": request, "shadow": "spare.csv", "drop": ["id"]}
        result = fuaudit.attack("old.pt", "new.pt", label="outcome", **sets, **recipe)
        assert values(result.model_dump()) == expected


def test_own_model_transform_and_trainer(audit):
    expected = values(audit())
    Path("own.py").write_text(OWN_CODE)
    result = audit(f"{ATTACK} --model own.py:Net(64) --transform own.py:encode")
    assert "probabilities in part 1" in result["assumptions"][0]
    assert values(result) == pytest.approx(expected, abs=0.02)
    result = audit(
        f"attack old.pt new.pt {SETS} --retain kept.csv --shadows 4 --trainer make_pair.py:train"
    )
    assert result["checks"]["influence"]["verdict"] == "pass"
    assert "--trainer" in result["assumptions"][1]


def test_modules_and_data_frames_serve_in_python(in_example):
    old, new = (runpy.run_path("make_pair.py")["network"](39) for _ in "ab")
    old.load_state_dict(torch.load("old.pt"))
    new.load_state_dict(torch.load("new.pt"))
    forget, retain, shadow = (pd.read_csv(f"{name}.csv") for name in ("deleted", "kept", "spare"))
    result = fuaudit.attack(
        old,
        new,
        forget=forget,
        retain=retain,
        shadow=shadow,
        label="outcome",
        optimizer="adam",
        lr=0.005,
    )
    assert -0.5 < result.checks["influence"].low < result.checks["influence"].high < 0.5
    assert torch.equal(old[0].weight, torch.load("old.pt")["0.weight"])


def test_a_federated_recipe_lets_shadows_imitate_federaser(audit):
    result = audit(
        f"attack old.pt old.pt {SETS} --retain kept.csv --clients 4 --optimizer adam --lr 0.01 "
        f"--unlearner federaser --shadows 4"
    )
    assert "rounds of 4 clients" in result["assumptions"][1]
    assert result["verdict"] != "pass"


def test_a_category_that_no_file_has_needs_the_list_of_inputs(audit, refused):
    inputs = pd.get_dummies(pd.read_csv("spare.csv").drop(columns="outcome")).columns
    Path("inputs.txt").write_text("\n".join(inputs))
    edit_tables(lambda table: table[table["education"] != "12th"])
    assert "--columns" in refused(ATTACK)
    assert audit(f"{ATTACK} --columns inputs.txt")["checks"]["influence"]["verdict"] == "pass"


def test_a_few_peoples_many_records_are_not_enough(audit):
    edit_tables(lambda table: table.assign(person=table.index // 20), ["deleted"])
    edit_tables(lambda table: table.assign(person=100 + table.index // 2), ["kept", "spare"])
    assert audit(f"{ATTACK} --drop person")["verdict"] == "pass"
    result = audit(f"{ATTACK} --group person")
    assert result["verdict"] == "inconclusive"
    assert "20 forgotten" in result["controls"]["enough_records"]["detail"]


def test_training_records_that_would_be_ignored_are_refused(in_example, refused):
    assert "--retain" in refused(f"attack old.pt new.pt {SETS} --data kept.csv")
    assert "mlp:9" in refused(f"{ATTACK} --model mlp:9")


def test_a_model_biased_to_one_class_is_not_taken_for_one_fed_wrongly(audit):
    edit_weights("old.pt", lambda state: state["2.bias"][1:].sub_(2))
    assert audit(ATTACK.replace("new.pt", "old.pt"))["verdict"] == "fail"


def cut(name, keep):
    return lambda: Path(name).write_bytes(Path(name).read_bytes()[:keep])


def append(name, other):
    return lambda: edit_tables(lambda table: pd.concat([table, pd.read_csv(other)]), [name])


FAULTS = {
    "cut off": (cut("new.pt", 3000), "new.pt.*damaged"),
    "empty": (cut("old.pt", 0), "old.pt.*empty"),
    "pointer": (
        lambda: Path("new.pt").write_text("version https://git-lfs.github.com/spec/v1\n"),
        "new.pt.*git lfs pull",
    ),
    "module": (lambda: torch.save(torch.nn.Linear(2, 2), "old.pt"), "old.pt.*state_dict"),
    "missing before": (
        lambda: edit_weights("old.pt", lambda s: s.pop("2.bias")),
        "^Error: old.pt.*2.bias is missing",
    ),
    "missing after": (
        lambda: edit_weights("new.pt", lambda s: s.pop("0.weight")),
        "^Error: new.pt.*0.weight is missing",
    ),
    "nan": (lambda: edit_weights("new.pt", lambda s: s["0.bias"].fill_(torch.nan)), "new.pt.*NaN"),
    "shape": (
        lambda: edit_weights("new.pt", lambda s: s.update({"2.bias": torch.ones(3)})),
        "new.pt.*shape",
    ),
    "width": (lambda: edit_tables(lambda t: t.drop(columns="occupation")), "spare.csv.*do not fit"),
    "column": (
        lambda: edit_tables(lambda t: t.drop(columns="age"), ["deleted"]),
        "deleted.csv.*no column 'age'",
    ),
    "range": (
        lambda: edit_tables(lambda t: t.assign(outcome=1 + (t["outcome"] == ">50K"))),
        "deleted.csv.*out of range",
    ),
    "order": (
        lambda: edit_tables(lambda t: t.assign(outcome=t["outcome"] == "<=50K")),
        "--classes 1,0",
    ),
    "chance": (
        lambda: edit_tables(lambda t: t.assign(outcome=np.roll(t["outcome"], 1))),
        "old.pt.*near chance",
    ),
    "deleted in spare": (append("spare", "deleted.csv"), "deleted.csv and spare.csv: share 400"),
    "deleted in kept": (append("kept", "deleted.csv"), "deleted.csv and kept.csv: share 400"),
    "kept in spare": (append("spare", "kept.csv"), "spare.csv and kept.csv: share 1,200"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_input_is_refused_before_any_training(in_example, cli, monkeypatch, fault):
    damage, message = FAULTS[fault]
    damage()
    monkeypatch.setattr("fuaudit.simulation.engine.engine.Engine.train", None)
    code, out, err = cli(ATTACK, "--quiet")
    assert (code, out) == (2, ""), err
    assert re.search(message, err, re.MULTILINE), err


def test_faults_are_reported_together(in_example, cli):
    for fault in ("cut off", "empty"):
        FAULTS[fault][0]()
    Path("spare.csv").unlink()
    assert len(cli(ATTACK)[2].splitlines()) == 3


def test_without_data_it_says_what_to_give(in_example, refused):
    assert "--shadow FILE" in refused("attack old.pt new.pt")


def test_init_writes_settings_that_serve_from_any_folder(audit, cli, refused, monkeypatch):
    expected = values(audit())
    assert "mlp 39-64-2" in cli(f"init old.pt new.pt {SETS} --retain kept.csv")[1]
    assert "--force" in refused("init old.pt new.pt")
    monkeypatch.chdir("..")
    recipe = QUICK.removeprefix("--retain kept.csv")
    assert values(audit(f"attack example/old.pt example/new.pt {recipe}")) == expected


def test_every_setting_that_init_suggests_is_valid(in_example):
    path = fuaudit.init("old.pt", "new.pt").path
    path.write_text(re.sub(r"(?m)^# ([\w-]+ = )", r"\1", path.read_text()))
    settings = read_settings(path)
    for section in (settings.data, settings.model):
        assert set(section.given()) == set(type(section).model_fields)


@pytest.mark.parametrize(
    "setting",
    [
        '[model]\nname = "own.py:Net(64)"',
        '[model]\nname = "own:Net"',
        "[model]\nname = \"timm:resnet18(checkpoint_path='x')\"",
        '[data]\ntransform = "own.py:encode"',
        '[data]\nholdout = "own.py:encode"',
        '[training]\ntrainer = "own.py:encode"',
    ],
)
def test_a_found_file_cannot_run_code(in_example, refused, setting):
    Path("own.py").write_text(OWN_CODE)
    Path("fuaudit.toml").write_text(setting)
    assert "--config" in refused(ATTACK)
    assert not Path("ran").exists()


def test_a_named_file_can_run_code(audit):
    Path("own.py").write_text(OWN_CODE)
    Path("fuaudit.toml").write_text('[model]\nname = "own.py:Net(64)"')
    assert "own.py:Net" in audit(f"{ATTACK} --config fuaudit.toml")["assumptions"][0]


def test_a_runs_manifest_cannot_run_code_either(in_example, cli, refused):
    Path("own.py").write_text(OWN_CODE)
    assert cli("train --data spare.csv --label outcome --model own.py:Net(8) --rounds 1")[0] == 0
    Path("ran").unlink()
    Path("fuaudit.toml").unlink()
    line = "unlearn --method retrain --forget client:0"
    assert "--model" in refused(line)
    assert not Path("ran").exists()
    assert cli(line, "--model", "own.py:Net(8)")[0] == 0


def test_code_that_exits_is_no_verdict(in_example, refused):
    Path("own.py").write_text("raise SystemExit(0)")
    assert "own.py" in refused(f"{ATTACK} --model own.py:Net")


def test_inspect_describes_a_checkpoint(in_example, cli):
    code, out, _ = cli("inspect old.pt")
    assert code == 0
    assert "mlp 39-64-2" in out
    assert fuaudit.inspect("old.pt").values == 40 * 64 + 65 * 2
    torch.save({"table": torch.ones(3, 3, 3)}, "odd.pt")
    assert "Architecture: not known. Give" in cli("inspect odd.pt")[1]
