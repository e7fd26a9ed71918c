import pytest

import fuaudit
from fuaudit.files import sha256


def nothing(model, forget, retain):
    return model


@pytest.mark.parametrize("marker", ["backdoor", "erroneous", "forgettable", "boundary"])
def test_doing_nothing_leaves_the_mark_and_retraining_removes_it(in_run, marker):
    files = {path: sha256(path) for path in in_run.rglob("*") if path.is_file()}
    assert fuaudit.verifi(nothing, marker=marker).finding == "remains"
    result = fuaudit.verifi("retrain", marker=marker)
    assert result.finding == "removed"
    assert result.marked.loss < result.retrained.loss / 2
    assert files == {path: sha256(path) for path in in_run.rglob("*") if path.is_file()}


def test_methods_that_replay_the_history_can_be_verified(in_run, cli):
    code, out, _ = cli("verifi --method amnesiac")
    assert (code, "REMOVED" in out) == (0, True)


def test_the_markers_belong_to_one_client(in_run, refused):
    assert "one client" in refused("verifi --method retrain --forget class:3")


def test_an_exact_scheme_is_marked_in_its_own_way(in_empty, digits):
    result = fuaudit.verifi(
        "fedwiper", marker="erroneous", data=digits, scheme="fedwiper:2", clients=4, rounds=5
    )
    assert result.unlearned[0].strength < 0.5


def test_it_can_be_run_twice_in_a_new_folder(in_empty, digits):
    options = {"data": digits, "clients": 3, "rounds": 2, "train_size": 300}
    assert fuaudit.verifi("finetune", **options) == fuaudit.verifi("finetune", **options)
