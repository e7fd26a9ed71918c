"""The cache, the stopping rule and the budget."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import figures

import fuaudit
from fuaudit.arrays import Array
from fuaudit.audit import policy, storage
from fuaudit.audit.table import Shadows
from fuaudit.references.cache import KEPT_DAYS, Cache
from fuaudit.simulation import trainers
from fuaudit.simulation.engine import budget

QUICK = {"forget": "deleted.csv", "shadow": "spare.csv", "retain": "kept.csv", "label": "outcome"}
QUICK |= {"optimizer": "adam", "lr": 0.01, "epochs": 3, "batch_size": 64, "attacks": []}
TRAINER = """
import torch

def train(model, x, y):
    step = torch.optim.SGD(model.parameters(), RATE)
    for _ in range(5):
        step.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        step.step()
"""


@pytest.fixture(autouse=True)
def empty_cache(in_example, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def audit(after="new.pt", **more):
    return fuaudit.attack("old.pt", after, **QUICK | {"shadows": 6} | more)


def counts(result):
    return result.shadow_models.trained, result.shadow_models.cached


def test_a_later_audit_pays_only_for_what_is_new_and_gives_the_same_result(cli):
    fresh = audit(cache=False)
    assert not fuaudit.cache().entries
    assert counts(audit("old.pt")) == (6, 0)
    again = audit()
    assert counts(again) == (0, 6)
    assert figures(again) == figures(fresh)
    assert counts(audit(shadows=12)) == (6, 6)
    assert counts(audit(cache=False)) == (6, 0)
    assert cli("cache --clear")[1].startswith("Deleted 2 entries")
    assert counts(audit()) == (6, 0)


def test_whatever_matters_changes_the_key():
    audit()
    changes = [{"lr": 0.02}, {"seed": 1}, {"unlearner": "finetune"}, {"threat": "black-box"}]
    for change in changes:
        assert audit(**change).shadow_models.cached == 0, change
    kept = pd.read_csv("kept.csv")
    kept.iloc[7, 0] = kept.iloc[:, 0].max()
    kept.to_csv("kept.csv", index=False)
    assert audit().shadow_models.cached == 0


def test_a_users_code_is_known_by_what_it_does():
    def trained_at(rate):
        Path("own.py").write_text(TRAINER.replace("RATE", rate))
        unset = dict.fromkeys(("optimizer", "lr", "epochs", "batch_size"))
        return counts(audit(trainer="own.py:train", shadows=12, **unset))

    assert [trained_at(rate) for rate in ("0.5", "0.5", "0.25")] == [(12, 0), (6, 6), (12, 0)]


def test_a_changed_unlearner_is_noticed_where_only_online_shadows_run_it():
    def cached_at(factor):
        Path("own.py").write_text(
            f"def f(model, *_):\n    return "
            f"{{k: {factor} * t for k, t in model.state_dict().items()}}"
        )
        options = {"threat": "after-only", "attacks": ["u-lira"], "unlearner": "own.py:f"}
        return counts(audit(shadows=16, **options))[1]

    first, same, changed = map(cached_at, (0.5, 0.5, 0.25))
    assert first == 0
    assert same - changed == 6


def test_a_fitted_recipe_is_kept_too(monkeypatch):
    first = audit(epochs=None, shadows=2)
    monkeypatch.setattr("fuaudit.sources.recipe._search", None)
    assert audit(epochs=None, shadows=2).assumptions == first.assumptions


def test_it_is_private_holds_only_scores_and_survives_damage():
    first = audit(attacks=["lira-online"], shadows=8)
    entries = [*Cache().entries()]
    assert Cache().folder.stat().st_mode & 0o777 == 0o700
    for path in entries:
        assert path.stat().st_mode & 0o777 == 0o600
        # It reads back as shadows' scores, with nothing left over.
        shadows = Cache().get(path.stem, Shadows)
        assert path.stat().st_size == len(storage.to_bytes((path.stem, shadows)))
    for number, path in enumerate(entries):
        content = bytearray(path.read_bytes())
        content[100] ^= 1
        path.write_bytes(content[: None if number % 2 else len(content) // 2])
    again = audit(attacks=["lira-online"], shadows=8)
    assert (counts(again), figures(again)) == ((8, 0), figures(first))


def test_a_folder_that_others_could_write_is_not_trusted():
    audit()
    Cache().folder.chmod(0o777)
    assert counts(audit()) == (6, 0)


def test_it_is_bounded_in_size_and_age(tmp_path):
    cache = Cache(tmp_path / "small", largest=30_000)
    for age, key in enumerate("abcd"):
        cache.put(key, np.zeros(1000))
        os.utime(cache.folder / f"{key}.npz", (0, time.time() - 100 - age))
    assert cache.get("d", Array) is not None
    cache.trim()
    assert [path.stem for path in cache.entries()] == ["d", "a", "b"]
    os.utime(cache.folder / "a.npz", (0, time.time() - 86400 * (KEPT_DAYS + 1)))
    cache.trim()
    assert cache.get("a", Array) is None


def test_readers_see_a_whole_entry_or_none_while_others_write_and_clear(tmp_path):
    cache, value = Cache(tmp_path / "shared"), np.arange(50_000)

    def use(number):
        cache.put("key", value)
        if number % 7 == 0:
            cache.clear()
        return cache.get("key", Array)

    with ThreadPoolExecutor(4) as pool:
        found = [entry for entry in pool.map(use, range(100)) if entry is not None]
    assert found
    assert all(np.array_equal(entry, value) for entry in found)


def test_a_cache_that_cannot_be_written_costs_only_time(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("file").resolve()))
    assert counts(audit()) == (6, 0)


def test_a_spent_budget_never_passes_and_the_next_audit_goes_on(monkeypatch):
    assert audit(budget="0.01s").checks["influence"].verdict == "inconclusive"
    with monkeypatch.context() as patch:
        patch.setattr(trainers.FederatedTrainer, "at_once", lambda *_: 2)
        patch.setattr(budget, "seconds_left", lambda _: float(not Cache().entries()))
        cut = audit(shadows=12, workers=1)
    assert counts(cut) == (6, 0)
    assert not cut.controls["shadows_finished"].holds
    assert cut.checks["residual_auc"].verdict != "pass"
    assert counts(audit(shadows=12, budget="10m")) == (6, 6)


@pytest.mark.parametrize(
    ("settled", "grows", "models"), [(True, False, 4), (False, False, 8), (True, True, 16)]
)
def test_it_stops_early_only_if_settled_and_goes_on_only_while_attacks_grow(
    monkeypatch, settled, grows, models
):
    monkeypatch.setattr(trainers, "COSTLY", 0)
    monkeypatch.setattr(policy, "_is_clear", lambda _: settled)
    monkeypatch.setattr(policy, "goes_on", lambda *_: grows)
    assert counts(audit(shadows=None, threat="after-only")) == (models, 0)


@pytest.mark.parametrize("option", ["--budget soon", "--budget 0", "--workers 0", "--workers a:1"])
def test_bad_options_are_refused(refused, option):
    assert option.split()[0][2:] in refused(f"attack old.pt new.pt {option}")


def test_a_found_file_cannot_name_a_cluster(refused):
    Path("fuaudit.toml").write_text('[audit]\nworkers = "ray://127.0.0.1:1"')
    assert "names a cluster" in refused("attack old.pt new.pt")
