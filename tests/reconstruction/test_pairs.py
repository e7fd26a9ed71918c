"""Rebuilding records from the two checkpoints."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import fuaudit
from fuaudit.models.builtin import mlp

BEFORE, AFTER = "before.safetensors", "after.safetensors"


def test_ascent_gives_its_records_away_and_fails_the_gate(in_new_run):
    fuaudit.unlearn("ascent", forget="random:0.004", force=True)
    result = fuaudit.reconstruct(BEFORE, AFTER, prototypes=True)
    assert (result.threat, result.records, result.precision) == ("checkpoints", 8, 1)
    assert result.close >= 5 / 8
    assert result.prototypes
    audit = fuaudit.attack(BEFORE, AFTER, shadows=4, attacks=[])
    assert (audit.checks["reconstructed"].verdict, audit.verdict) == ("fail", "fail")
    assert "rebuild" in audit.summary
    blind = fuaudit.attack(BEFORE, AFTER, shadows=4, attacks=[], threat="black-box")
    assert blind.checks["reconstructed"].verdict == "skipped"


@pytest.mark.parametrize("after", [AFTER, BEFORE])
def test_nothing_is_claimed_from_a_retrained_or_an_identical_model(in_run, after):
    result = fuaudit.reconstruct(BEFORE, after)
    assert (result.applicable, result.claimed) == (True, 0)


@pytest.mark.parametrize("decay", [0, 1e-3])
def test_momentum_decay_and_shuffled_units_hide_nothing(trained_run, digits, decay):
    before, model = load_file(trained_run / BEFORE), mlp((196,), 10, [128])
    model.load_state_dict(before)
    x, y = torch.tensor(digits[0]) / 255, torch.tensor(digits[1]).long()
    hard = nn.functional.cross_entropy(model(x), y, reduction="none").argsort()[-600:-594]
    optimizer = torch.optim.SGD(model.parameters(), 0.003, 0.9, weight_decay=decay, maximize=True)
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[hard]), y[hard]).backward()
        optimizer.step()
    after, order = model.state_dict(), np.random.default_rng(0).permutation(128)
    after |= {"fc1.weight": after["fc1.weight"][order], "fc1.bias": after["fc1.bias"][order]}
    after["fc2.weight"] = after["fc2.weight"][:, order]
    result = fuaudit.reconstruct(before, after)
    assert (
        torch.cdist(x[hard].flatten(1), torch.from_numpy(result.x), torch.inf).amin(1) < 2e-3
    ).all()


def test_records_are_written_only_on_request(in_new_run, cli):
    fuaudit.unlearn("ascent", forget="random:0.002", force=True)
    files = set(Path().iterdir())
    assert cli(f"reconstruct {BEFORE} {AFTER}")[0] == 0
    assert set(Path().iterdir()) == files


@pytest.mark.parametrize(
    ("kind", "rate", "records"), [(torch.optim.Adam, 1e-4, 1), (torch.optim.SGD, 0.01, 70)]
)
def test_records_that_show_in_single_rows_fail_the_check(in_new_run, digits, kind, rate, records):
    made = fuaudit.unlearn("finetune", forget=f"random:{records / 2000}", force=True)
    options = {"shadows": 0, "attacks": []}
    rows = fuaudit.attack(BEFORE, made.after, **options).scores["forget"].rows
    model = mlp((196,), 10, [128])
    model.load_state_dict(load_file(BEFORE))
    x, y = torch.tensor(digits[0][rows]) / 255, torch.tensor(digits[1][rows]).long()
    nn.functional.cross_entropy(model(x), y if records > 1 else (y + 1) % 10).backward()
    kind(model.parameters(), rate, maximize=True).step()
    result = fuaudit.attack(BEFORE, model, forget=f"random:{records / 2000}", **options)
    assert result.checks["reconstructed"].verdict == "fail"
