"""A deletion stays deleted, whatever is asked of the run afterwards."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from torch.nn.utils import prune

import fuaudit
from fuaudit.runs.ledger import Ledger

BEFORE = "before.safetensors"
QUICK = {"shadows": 8, "threat": "after-only", "attacks": [], "limits": {"accuracy_drop": 0.1}}


def by_someone_else(made):
    """The same model, in a file that the run has no entry for."""
    save_file(load_file(made.after), "theirs.safetensors", {"by": "someone else"})
    return "theirs.safetensors"


def test_a_request_that_would_undo_another_is_refused(in_run, refused):
    served = Path("after.safetensors").read_bytes()
    line = refused("unlearn --method retrain --forget client:2 --force")
    assert all(word in line for word in ("client:0", "--continue", "--experiment"))
    assert Path("after.safetensors").read_bytes() == served
    both = fuaudit.unlearn("retrain", forget=["client:2", "client:0"], force=True)
    assert both.forgotten == fuaudit.unlearn("fedaccum", force=True).forgotten == 800


def test_an_experiment_binds_no_later_request_and_never_passes(in_run):
    tried = fuaudit.unlearn("retrain", forget="client:2", experiment=True)
    assert (tried.after.name, tried.brought_back) == ("experiment.safetensors", 400)
    result = fuaudit.attack(BEFORE, tried.after, **QUICK)
    assert result.checks["influence"].verdict == "pass"
    assert (result.verdict, result.checks["brought_back"].value) == ("fail", 400)
    assert not any("delete the old" in step for step in result.next_steps)
    again = fuaudit.unlearn("finetune", experiment=True, force=True)
    assert again.request == ["client:2"]
    following = fuaudit.unlearn("retrain", forget="client:1", continue_=True)
    assert (following.before.name, len(Ledger(Path()).deleted.rows)) == ("after.safetensors", 800)
    with pytest.raises(fuaudit.InputError, match="no defense takes them out"):
        fuaudit.defend(BEFORE, again.after)


@pytest.mark.parametrize("keeps_it", [True, False])
def test_a_model_from_elsewhere_must_pass_for_each_request(in_run, keeps_it):
    forget = ["client:0"] * keeps_it + ["client:1"]
    theirs = by_someone_else(fuaudit.unlearn("retrain", forget=forget, experiment=True))
    result = fuaudit.attack(BEFORE, theirs, forget="client:1", **QUICK)
    assert result.checks["influence"].verdict == "pass"
    assert result.checks["brought_back"].verdict == ("pass" if keeps_it else "fail")
    shutil.move(BEFORE, "old.safetensors")
    result = fuaudit.attack("old.safetensors", theirs, forget="client:1", **QUICK)
    assert result.checks["brought_back"].verdict == "inconclusive"


def test_several_methods_can_serve_the_last_of_two_requests(in_run):
    options = {"forget": "client:1", "continue_": True}
    made = fuaudit.unlearn("retrain", **options)
    other = fuaudit.unlearn("finetune", out="other.safetensors", **options)
    assert other.before == made.before == Path("after.safetensors")
    assert fuaudit.attack(made.before, made.after, **QUICK).checks["brought_back"].verdict == "pass"
    older = fuaudit.attack(BEFORE, "after.safetensors", **QUICK)
    assert any("do not release" in line for line in older.assumptions)


def test_an_edit_is_audited_for_the_earlier_records_too(in_run):
    fuaudit.unlearn("finetune", settings={"rounds": 1}, force=True)
    made = fuaudit.unlearn("finetune", settings={"rounds": 1}, forget="client:1", continue_=True)
    assert fuaudit.attack(made.before, made.after, **QUICK).checks["brought_back"].value == 400


def test_the_ledger_only_grows(in_run, refused):
    folder = Ledger(Path()).folder
    first = {path: path.read_bytes() for path in folder.iterdir()}
    fuaudit.unlearn("retrain", force=True)
    assert len({entry.sha256 for entry in Ledger(Path()).entries}) == 1
    assert len([*folder.iterdir()]) == 2
    assert all(path.read_bytes() == content for path, content in first.items())
    next(iter(first)).write_text("{")
    assert "Restore it" in refused("unlearn --method retrain --force")


@pytest.mark.parametrize(
    "line",
    [
        "attack before.safetensors after.safetensors --shadows 0 --no-gate --scores mine.csv",
        "attack before.safetensors after.safetensors --shadows 0 --no-gate --report mine.md",
        "list --json mine.json",
    ],
)
def test_a_file_of_the_users_is_replaced_only_by_force(in_run, cli, refused, line):
    path, text = Path(line.split()[-1]), '{"schema": 1, "verdict": "mine"}'
    path.write_text(text)
    assert "fuaudit did not write it" in refused(line)
    assert path.read_text() == text
    assert [cli(line, "--force")[0], cli(line)[0]] == [0, 0]
    assert path.read_text() != text


def test_a_history_that_cannot_fit_is_refused_at_once(in_empty, refused):
    line = refused("train --dir big --model mlp:8192 --clients 2000 --rounds 100000")
    assert "PB" in line
    assert not Path("big").exists()


def test_a_small_request_is_not_averaged_away_by_a_large_one(in_run):
    fuaudit.unlearn("retrain", forget=["client:0", "client:1"], force=True)
    options = {"forget": "client:2,random:0.4", "continue_": True, "settings": {"rounds": 1}}
    made = fuaudit.unlearn("finetune", **options)
    assert fuaudit.attack(BEFORE, made.after, **QUICK).checks["brought_back"].verdict in (
        "inconclusive",
        "fail",
    )


def test_a_method_that_does_nothing_takes_no_record_out_of_later_audits(in_new_run):
    fuaudit.unlearn("finetune", settings={"rounds": 0}, forget="client:1", experiment=True)
    made = fuaudit.unlearn("retrain", forget=["client:1", "client:2"])
    assert fuaudit.attack(BEFORE, made.after, shadows=0).records["forget"] == 800


def test_an_audit_from_files_beside_a_run_does_not_overlook_its_requests(in_run, digits):
    theirs = by_someone_else(fuaudit.unlearn("retrain", forget="client:1", experiment=True))
    sets = {"forget": [part[:100] for part in digits], "shadow": [part[100:900] for part in digits]}
    result = fuaudit.attack(BEFORE, theirs, shadows=0, **sets)
    assert result.checks["brought_back"].verdict == "inconclusive"


def test_your_own_method_may_prune_the_model(in_run):
    def pruning(model, forget, retain):
        prune.l1_unstructured(model.fc1, "weight", 0.5)

    weight = load_file(fuaudit.unlearn(pruning, force=True).after)["fc1.weight"]
    assert (weight == 0).float().mean() == 0.5
