"""What is detected about a small image model, and what is refused."""

import numpy as np
import pytest
import torch
from torch import nn

import fuaudit
from fuaudit import InputError

RECIPE = {"optimizer": "adam", "lr": 0.003, "epochs": 25, "batch_size": 50, "shadows": 4}


def trained(digits, rows, activation=nn.ReLU, prepare=lambda x: x):
    torch.manual_seed(len(rows))
    x, y = prepare(torch.tensor(digits[0][rows]).flatten(1) / 255), torch.tensor(digits[1][rows])
    model = nn.Sequential(nn.Linear(196, 64), activation(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(25):
        for batch in torch.randperm(len(y)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    return model.state_dict()


def audit(digits, before, after, **options):
    parts = {"forget": slice(300), "retain": slice(300, 1000), "shadow": slice(1000, None)}
    sets = {role: (digits[0][rows], digits[1][rows]) for role, rows in parts.items()}
    return fuaudit.attack(before, after, **sets | RECIPE | options)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.GELU])
def test_the_activation_is_detected_from_the_data(digits, activation):
    before, after = (trained(digits, np.arange(first, 1000), activation) for first in (0, 300))
    result = audit(digits, before, after)
    said = " ".join(result.assumptions)
    assert activation.__name__.lower() in said
    assert ("tanh" in said) == (activation is nn.Tanh)
    assert result.checks["influence"].verdict == "pass"


def test_it_asks_where_two_different_readings_fit_alike(digits, monkeypatch):
    before = trained(digits, np.arange(1000))
    monkeypatch.setattr("fuaudit.sources.detection.trials.CLEARLY_BETTER", 1e9)
    monkeypatch.setattr("fuaudit.sources.detection.trials.UNCLEAR", 1e9)
    monkeypatch.setattr("fuaudit.sources.detection.trials.SAME_FUNCTION", 0.999)
    with pytest.raises(InputError, match="--activation"):
        audit(digits, before, before)
    assert audit(digits, before, before, activation="relu").verdict == "fail"


def test_a_forgotten_normalisation_is_caught_though_accuracy_stays_fair(digits):
    before = trained(digits, np.arange(1000), prepare=lambda x: (x - 0.13) / 0.31)
    with pytest.raises(InputError, match="--normalize standard"):
        audit(digits, before, before)
    assert audit(digits, before, before, normalize=(0.13, 0.31)).verdict == "fail"


def test_swapped_files_are_named_as_such(digits):
    before, after = (trained(digits, np.arange(first, 1000)) for first in (0, 300))
    with pytest.raises(InputError, match="swapped"):
        audit(digits, after, before)


def test_two_swapped_classes_are_caught(digits):
    before = trained(digits, np.arange(1000))
    relabelled = np.array([0, 1, 2, 8, 4, 5, 6, 7, 3, 9])[digits[1]]
    with pytest.raises(InputError, match="--classes 0,1,2,8,4,5,6,7,3,9"):
        audit((digits[0], relabelled), before, before)


def test_a_class_may_be_absent_from_every_file(digits):
    before = trained(digits, np.arange(1000))
    x, y = digits
    parts = {
        "forget": np.arange(300),
        "retain": np.arange(300, 1000),
        "shadow": np.arange(1000, 6000),
    }
    sets = {role: (x[rows][y[rows] != 9], y[rows][y[rows] != 9]) for role, rows in parts.items()}
    assert audit(digits, before, before, **sets).verdict == "fail"


def test_a_deleted_class_is_recognised_without_the_retained_records(digits):
    x, y = digits
    sevens = np.flatnonzero(y[:1000] == 7)
    before, after = trained(digits, np.arange(1000)), trained(digits, np.flatnonzero(y[:1000] != 7))
    result = audit(
        digits,
        before,
        after,
        forget=(x[sevens], y[sevens]),
        retain=None,
        train_size=1000,
        shadows=12,
    )
    assert any("whole class" in assumption for assumption in result.assumptions)
    assert result.checks["accuracy_drop"].verdict == "pass"


def test_an_after_model_that_trained_on_the_spare_records_too_never_passes(digits):
    before, after = trained(digits, np.arange(1000)), trained(digits, np.arange(3000))
    result = audit(digits, before, after, shadow=(digits[0][1000:3000], digits[1][1000:3000]))
    assert not result.controls["holdout_is_unseen"].holds
    assert result.verdict != "pass"


def test_repeats_of_a_few_records_are_not_enough_records(digits):
    before, after = (trained(digits, np.arange(first, 1000)) for first in (0, 300))
    rows = np.repeat(np.arange(20), 30)
    result = audit(digits, before, after, forget=(digits[0][rows], digits[1][rows]))
    assert not result.controls["enough_records"].holds
    assert result.verdict == "inconclusive"


def test_copies_of_forgotten_records_among_the_retained_are_reported(digits):
    before, rows = trained(digits, np.arange(1000)), np.arange(290, 1000)
    result = audit(digits, before, before, retain=(digits[0][rows], digits[1][rows]))
    assert result.records["copies_retained"] == 10
    assert "exact copies" in result.next_steps[-1]


def test_a_client_with_its_own_style_neither_looks_like_a_leak_nor_hides_one(digits):
    x, y = digits[0].copy(), digits[1]
    faint = (np.arange(6000) < 300) | ((np.arange(6000) >= 1000) & (np.arange(6000) % 3 == 0))
    x[faint] = x[faint] // 2 + 30
    before, after = (trained((x, y), np.arange(first, 1000)) for first in (0, 300))
    result = audit((x, y), before, after)
    assert any("only similar unseen records" in assumption for assumption in result.assumptions)
    assert result.checks["residual_auc"].low < 0.5 < result.checks["residual_auc"].high
    assert audit((x, y), before, before).verdict == "fail"

    plain = np.flatnonzero(~faint)[700:]
    unmatched = audit((x, y), before, after, shadow=(x[plain], y[plain]))
    assert not unmatched.controls["sets_look_alike"].holds
    assert unmatched.checks["residual_auc"].verdict == "inconclusive"


def test_without_the_forgotten_records_it_estimates_and_ranks_candidates(digits):
    before, after = (trained(digits, np.arange(first, 1000)) for first in (0, 300))
    rows, shadow = np.r_[0:300, 5000:6000], (digits[0][1000:5000], digits[1][1000:5000])
    for candidates in (None, (digits[0][rows], digits[1][rows])):
        result = audit(digits, before, after, forget=None, candidates=candidates, shadow=shadow)
        assert result.verdict == "inconclusive"
        assert result.checks["deletion_auc"].value > 0.55
    assert (
        result.scores["candidate"]
        .rows[np.argsort(-result.scores["candidate"].deletion)[:20]]
        .mean()
        < 300
    )


def test_layers_that_are_frozen_now_do_not_carry_their_training_into_shadows(digits):
    modules = [nn.Sequential(nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 10)) for _ in range(2)]
    for module, first in zip(modules, (0, 300), strict=True):
        module.requires_grad_(False).load_state_dict(trained(digits, np.arange(first, 1000)))
    assert audit(digits, *modules).checks["influence"].verdict == "pass"
