"""Every family through the same commands."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import fuaudit
from fuaudit.arguments import Arguments
from fuaudit.audit.attacks.difference import CLASSIFIERS
from fuaudit.models.protocols import Batch
from fuaudit.sources.objects import _training_size
from fuaudit.sources.pair import read_pair

PAIR = "before.safetensors", "after.safetensors"
DIGITS = {"data": "digits", "clients": 3, "train_size": 900}
# Its arguments, and the utility of a trivial model.
EXAMPLES = {
    "revfrf": (DIGITS | {"model": "party-forest(trees=20)", "train_size": 3000}, 0.12),
    "kmeans": (DIGITS | {"clients": 10}, -0.15),
    "fedlu": ({"data": "triples", "rounds": 6, "batch_size": 128}, 0.1),
    "fru": ({"data": "ratings"}, 0.1),
    "bayes-vi": (DIGITS | {"clients": 6, "rounds": 2, "epochs": 12}, 0.12),
    "forget-svgd": (DIGITS | {"epochs": 40}, 0.12),
}


@pytest.mark.parametrize("method", EXAMPLES)
def test_a_family_is_useful_and_the_audit_tells_untouched_from_retrained(in_empty, request, method):
    arguments, trivial = EXAMPLES[method]
    made = fuaudit.unlearn(
        method, **arguments | {"data": request.getfixturevalue(arguments["data"])}
    )
    exact = fuaudit.unlearn("retrain", out="exact.safetensors")
    assert made.accuracy["after"].test > trivial + 0.2
    assert made.accuracy["after"].test > exact.accuracy["after"].test - 0.07
    untouched, retrained, unlearned = (
        fuaudit.attack(made.before, after, shadows=6)
        for after in (made.before, exact.after, made.after)
    )
    assert untouched.checks["influence"].verdict == "fail"
    assert retrained.checks["influence"].verdict != "fail"
    assert unlearned.measure == made.measure
    fuaudit.write_report(unlearned, "report.md")
    assert made.measure in Path("report.md").read_text()


@pytest.fixture
def in_forest(in_empty, cli):
    line = "unlearn --method revfrf --data adult --train-size 2000 --model party-forest(trees=8)"
    assert "the columns " in cli(line)[1]


def test_one_node_left_on_a_deleted_column_fails(in_forest):
    assert fuaudit.attack(*PAIR).checks["influence"].verdict == "pass"
    before, after = map(load_file, PAIR)
    node = (after["feature"] >= 0).nonzero()[-1]
    after["feature"][node] = before["feature"][before["owner"] == 4][0]
    after["threshold"][node] = 1e9
    save_file(after, "hidden.safetensors")
    assert fuaudit.attack(PAIR[0], "hidden.safetensors").checks["influence"].verdict == "fail"


def test_a_failed_column_audit_is_reported_as_one_of_columns(in_forest, cli):
    code, out, _ = cli("attack", PAIR[0], PAIR[0], "--report", "report.md")
    report = Path("report.md").read_text()
    assert (code, "forgotten records" in out) == (1, False)
    assert "Columns deleted" in report
    assert "Records deleted" not in report
    assert "| Attribute inference | \\- | Effect" in report.replace("| - |", "| \\- |")


def test_what_a_family_cannot_do_is_refused(in_forest, refused):
    looped = load_file(PAIR[1])
    looped["children"][0] = 0
    save_file(looped, "looped.safetensors")
    save_file({"weight": torch.ones(2, 2)}, "other.safetensors")
    faults = {
        f"attack {PAIR[0]} looped.safetensors": "contradict",
        f"attack {PAIR[0]} other.safetensors": "roots is missing|weight is unknown",
        f"attack {' '.join(PAIR)} --forget random:0.1": "whole client",
        f"reconstruct {' '.join(PAIR)}": "neural network|architecture",
        "unlearn --method retrain --forget random:0.1 --experiment": "whole client",
        "unlearn --method federaser --force": "you can use retrain, revfrf",
        "unlearn --method fru --dir new --data adult": "one column named user",
        "unlearn --method kmeans --dir new --defense dp:1": "has no use for",
        "train --model kmeans(q=1) --dir new": "q is not a setting",
        "train --model tree(depth=1) --dir new --data adult": "depth",
    }
    for line, causes in faults.items():
        message = refused(line)
        assert any(cause in message for cause in causes.split("|")), message


def test_compare_serves_a_family(in_empty, triples):
    result = fuaudit.compare("fedlu,retrain,pga", data=triples, rounds=2, seeds=1, shadows=4)
    assert [method.status for method in result.methods] == ["done", "done", "skipped"]


@pytest.fixture(scope="module")
def sets(digits):
    x, y = digits[0].reshape(6000, -1) / 255, np.array([*"abcdefghij"])[digits[1]]
    parts = {"forget": slice(200), "retain": slice(200, 800), "shadow": slice(800, 4000)}
    return {name: (x[rows], y[rows]) for name, rows in parts.items()}, (x[:800], y[:800])


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(C=10, max_iter=300),
        DecisionTreeClassifier(random_state=0),
        RandomForestClassifier(15, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_fitted_estimators_are_audited(in_empty, sets, estimator):
    held, every = sets
    before, after = clone(estimator).fit(*every), clone(estimator).fit(*held["retain"])
    case = read_pair(before, after, Arguments.of(held)).case
    logits = case.after.score_records(Batch(case.sets.records, case.sets.forget)).logits
    chances = torch.tensor(logits).softmax(1)
    assert np.allclose(chances, after.predict_proba(held["forget"][0]), atol=0.01)
    verdicts = [
        fuaudit.attack(before, model, shadows=9, **held).checks["influence"].verdict
        for model in (before, after)
    ]
    assert verdicts == ["fail", "pass"]


def test_an_old_tree_left_in_a_forest_withholds_the_pass(in_empty, sets):
    held, every = sets
    before, after = (
        RandomForestClassifier(30, random_state=0).fit(*data) for data in (every, held["retain"])
    )
    after.estimators_[3] = before.estimators_[0]
    result = fuaudit.attack(before, after, shadows=4, threat="after-only", **held)
    assert result.checks["influence"].verdict != "pass"
    assert result.controls["nothing_carried_over"].detail.startswith("1 of")


def test_other_estimators_and_wrong_data_are_refused(in_empty, sets):
    held, (x, y) = sets
    tree = DecisionTreeClassifier(max_depth=2)
    faults = {
        "pipeline": make_pipeline(clone(tree)).fit(x, y),
        "fitted": tree,
        "takes 5 numbers": clone(tree).fit(x[:, :5], y),
    }
    for cause, model in faults.items():
        with pytest.raises(fuaudit.InputError, match=cause):
            fuaudit.attack(model, model, **held)


def test_one_deletion_from_a_tree_shows_in_the_pair_and_not_in_one_model(
    in_empty, cli, monkeypatch
):
    # The forest of 500 trees is slow.
    monkeypatch.delitem(CLASSIFIERS, "forest")
    code, out, _ = cli(
        "one-by-one --data adult --originals 3 --deletions 40 --train-size 800 --json -"
    )
    attack = next(
        found for found in json.loads(out)["attacks"] if found["name"] == "sorted-difference-tree"
    )
    assert code == 0
    assert attack["pair_auc"]["low"] > 0.7 > attack["single_auc"]["high"]


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, partial(RandomForestClassifier, 20)])
def test_class_weights_do_not_change_a_trees_training_size(kind):
    x = np.random.default_rng(0).normal(size=(300, 3))
    assert (
        _training_size(kind(class_weight={0: 1, 1: 9}, random_state=0).fit(x, x[:, 0] > 0)) == 300
    )
