"""What the data settles about a small image model, and what it refuses."""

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
def test_the_activation_is_settled_from_the_data(digits, activation):
    before, after = (trained(digits, np.arange(first, 1000), activation) for first in (0, 300))
    result = audit(digits, before, after)
    said = " ".join(result.assumptions)
    assert activation.__name__.lower() in said
    assert ("tanh" in said) == (activation is nn.Tanh)
    assert result.checks["influence"].verdict == "pass"


def test_it_asks_where_two_different_readings_fit_alike(digits, monkeypatch):
    before = trained(digits, np.arange(1000))
    monkeypatch.setattr("fuaudit.intake.trials.CLEARLY_BETTER", 1e9)
    monkeypatch.setattr("fuaudit.intake.trials.UNCLEAR", 1e9)
    monkeypatch.setattr("fuaudit.intake.trials.SAME_FUNCTION", 0.999)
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
