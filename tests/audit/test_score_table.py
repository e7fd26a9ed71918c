"""The score table as a boundary: any model can fill it, and it can be saved and judged again."""

import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import fuaudit
from fuaudit import Predictions
from fuaudit.arguments import Arguments
from fuaudit.audit import policy, storage
from fuaudit.audit.audit import audit, estimate, result_of
from fuaudit.audit.estimates import Estimates
from fuaudit.audit.table import ScoreTable, Shadows
from fuaudit.settings import Limits
from fuaudit.sources.pair import read_pair
from fuaudit.sources.tables import score_tables

JUDGE = """
import pathlib, sys
from fuaudit.audit import audit, storage, table
from fuaudit.settings import Limits
saved = storage.from_bytes(pathlib.Path("table.npz").read_bytes(), table.ScoreTable)
print(audit.audit([saved], Limits()).to_json(), end="")
assert "torch" not in sys.modules
"""


@dataclass
class RandomFeatures:
    """Ridge regression on random features, in NumPy alone."""

    hidden: np.ndarray
    head: np.ndarray

    @classmethod
    def fit(cls, x, y, seed):
        hidden = np.random.default_rng(seed).normal(0, 0.1, (x.shape[1], 400))
        features = np.tanh(x @ hidden)
        return cls(
            hidden, np.linalg.solve(features.T @ features + np.eye(400), features.T @ np.eye(10)[y])
        )

    def score_records(self, batch):
        return Predictions.from_logits(8 * np.tanh(batch.x @ self.hidden) @ self.head, batch.y)

    def train_like(self, batch, seed):
        return self.fit(batch.x, batch.y, seed)

    train_more = train_like


@dataclass
class ScoresAlone:
    model: RandomFeatures

    def score_records(self, batch):
        full = self.model.score_records(batch)
        return Predictions.from_scores(full.margins, full.utility)


@pytest.fixture
def world(in_empty, digits):
    x, y = digits[0].reshape(6000, -1) / 255, digits[1]
    parts = {"forget": slice(200), "retain": slice(200, 1000), "shadow": slice(1000, 6000)}
    sets = {name: (x[rows], y[rows]) for name, rows in parts.items()}
    return RandomFeatures.fit(x[:1000], y[:1000], 0), RandomFeatures.fit(*sets["retain"], 1), sets


def test_a_model_in_a_few_lines_of_numpy_is_audited(world):
    before, after, sets = world
    untouched, retrained = (
        fuaudit.attack(before, model, threat="after-only", **sets) for model in (before, after)
    )
    assert (untouched.verdict, untouched.checks["influence"].code) == ("fail", "above_limit")
    assert (retrained.verdict, retrained.policy) == ("pass", policy.VERSION)
    assert retrained.inputs["before"] == untouched.inputs["after"] != retrained.inputs["after"]


def test_a_model_that_only_scores_can_fail_but_never_pass(world):
    (before, after), sets = map(ScoresAlone, world[:2]), world[2]
    assert fuaudit.attack(before, before, **sets).checks["influence"].verdict == "fail"
    result = fuaudit.attack(before, after, threat="after-only", **sets)
    assert (result.verdict, result.shadow_models.trained) == ("inconclusive", 0)
    assert result.attacks_not_run["rmia"] == "needs shadows"


@pytest.fixture
def table(in_run):
    options = {"shadows": 8, "attacks": ["lira-online"], "exposed": 3}
    pair = read_pair("before.safetensors", "after.safetensors", Arguments.of(options))
    (only,) = score_tables(pair.case, pair.settings.audit)
    return only


def test_a_saved_table_is_judged_alike_without_pytorch(table):
    Path("table.npz").write_bytes(storage.to_bytes(table))
    judged = subprocess.run(
        [sys.executable, "-c", JUDGE], capture_output=True, check=True, text=True
    )
    assert judged.stdout == audit([table], Limits()).to_json()
    with pytest.raises(ValueError, match="validation error"):
        storage.from_bytes(storage.to_bytes(table.shadows), ScoreTable)


def test_saved_estimates_serve_any_limits(table):
    saved = storage.from_bytes(storage.to_bytes(estimate(table)), Estimates)
    results = []
    for limits in (Limits(), Limits(influence=0.01, deletion_auc=0.5).tightened("strict")):
        results.append(result_of(policy.decide([saved], limits)))
        assert results[-1].to_json() == audit([table], limits).to_json()
    assert results[0].checks["deletion_auc"].verdict != results[1].checks["deletion_auc"].verdict


def test_shadows_merge_with_each_pair_still_apart_from_its_own_references(table):
    twice = Shadows() + table.shadows + table.shadows
    assert (twice.reference_count, twice.trained) == (
        2 * table.shadows.reference_count,
        2 * table.shadows.trained,
    )
    for pair in twice.pairs:
        assert np.isnan(twice.references[""].margins(pair.deleted)[pair.references[0]]).all()
    assert len({pair.references[0] for pair in twice.pairs}) == 2 * len(
        {p.references[0] for p in table.shadows.pairs}
    )


def test_no_attack_is_told_which_suspects_were_forgotten(table):
    sample, count = table.sample, len(table.sample.forget)
    holdout = np.concatenate([sample.forget, sample.holdout[count:]])
    swapped = replace(table, sample=replace(sample, forget=sample.holdout[:count], holdout=holdout))
    first, second = estimate(table).scores, estimate(swapped).scores
    assert np.array_equal(first["forget"].deletion, second["holdout"].deletion[:count])
