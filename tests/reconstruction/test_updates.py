"""Rebuilding records from a client's update."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

import fuaudit
from fuaudit.data.readers import read_data
from fuaudit.models.builtin import mlp
from fuaudit.reconstruction.detection import trap_signs
from fuaudit.reconstruction.recovery import Recovered
from fuaudit.reconstruction.scoring import score


def simulated(data, model="mlp:300", **options):
    return fuaudit.reconstruct(model, data=data, **options)


@settings(max_examples=8)
@given(st.integers(1, 120), st.integers(2, 6), st.integers(0, 999))
def test_the_default_trap_gives_back_any_real_valued_batch(batch, classes, seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(900, 41)).astype(np.float32), np.arange(900) % classes
    result = simulated(data, batch_size=batch, mode="trap", seed=seed)
    assert (result.threat, result.trap, result.precision) == ("planted-trap", "bins", 1)
    assert result.recall > 0.95


def test_each_step_from_passive_rows_to_peeled_bins_gains(digits):
    steps = [
        {"probe": "rows"},
        {"trap": "mirrored", "probe": "rows"},
        {"trap": "quantile", "probe": "rows"},
    ]
    recalls = [simulated(digits, batch_size=60, **options).recall for options in steps]
    assert (
        recalls[0] + 0.1
        < recalls[1]
        < recalls[2]
        < simulated(digits, batch_size=60, trap="quantile").recall
    )
    assert simulated(digits, batch_size=200, mode="trap").recall > 0.97


def test_honest_weights_give_up_a_batch_that_no_single_row_shows(digits):
    result = simulated(digits, "mlp:600", batch_size=40)
    assert (result.threat, result.recall, result.precision) == ("honest-update", 1, 1)
    assert simulated(digits, "mlp:600", batch_size=40, probe="rows").recall < 0.5
    assert sum(result.labels.values()) == 40


def test_an_update_of_many_steps_is_peeled_too(digits):
    result = simulated(digits, "mlp:600", batch_size=40, mode="trap", epochs=2, local_batch_size=10)
    assert result.trap == "quantile"
    assert min(result.close, result.precision) > 0.8


def test_a_real_gradient_is_read_blind_and_an_unrelated_batch_scores_nothing(in_empty, digits, cli):
    np.savez("public.npz", x=digits[0][:2000], y=digits[1][:2000])
    line = "reconstruct mlp:300 --data public.npz --mode trap --save-trap trap.safetensors"
    assert cli(line)[0] == 0
    model = mlp((196,), 10, [300])
    model.load_state_dict(load_file("trap.safetensors"))
    x, y = (
        torch.tensor(digits[0][3000:3123]).flatten(1) / 255,
        torch.tensor(digits[1][3000:3123]).long(),
    )
    nn.functional.cross_entropy(model(x), y).backward()
    save_file({name: p.grad for name, p in model.named_parameters()}, "g.safetensors")

    line = "reconstruct trap.safetensors --gradient g.safetensors"
    code, out, _ = cli(f"{line} --out r.npz --picture r.png")
    assert (code, "planted-trap" in out) == (0, True)
    rebuilt = torch.from_numpy(np.load("r.npz")["x"])
    assert (torch.cdist(x, rebuilt, torch.inf).amin(1) < 1e-4).sum() == len(rebuilt) > 120
    assert Path("r.npz").stat().st_mode & 0o077 == 0
    assert (
        fuaudit.reconstruct("trap.safetensors", gradient="g.safetensors", batch_size=64).claimed
        > 120
    )
    assert cli(f"{line} --out r.npz")[0] == 0
    other = {"data": "public.npz", "forget": (digits[0][4000:4123], digits[1][4000:4123])}
    assert fuaudit.reconstruct("trap.safetensors", gradient="g.safetensors", **other).recall == 0
    assert "sign of trap" in cli("inspect trap.safetensors")[1]
    assert fuaudit.inspect("trap.safetensors", data="public.npz").exposure.recall == 1


def test_tables_come_back_as_rows_and_text_as_text(in_empty, cli):
    assert (
        cli("reconstruct mlp:200 --data adult --batch-size 30 --mode trap --out rows.csv")[0] == 0
    )
    rows = pd.read_csv("rows.csv").drop(columns=["fnlwgt", "capital-gain", "capital-loss"])
    adult = read_data("adult").features[rows.columns].drop_duplicates()
    assert len(rows.astype(adult.dtypes).merge(adult)) == len(rows) == 30

    rng, words = (
        np.random.default_rng(0),
        np.array(["red", "green", "sky", "=", "sea", "old", "new"]),
    )
    texts = [" ".join(rng.choice(words, rng.integers(5, 12))) for _ in range(400)]
    table = pd.DataFrame({"text": texts, "label": np.arange(400) % 2})
    result = simulated(table, "text-mlp:200,4", batch_size=30, mode="trap")
    assert (result.recall, set(result.table["text"]) <= set(texts)) == (1, True)
    assert "green" not in result.to_json()


def plain_cnn():
    layers = nn.Conv2d(1, 3, 3, padding=1), nn.ReLU(), nn.Conv2d(3, 2, 3, padding=1), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(392, 100), nn.ReLU(), nn.Linear(100, 10))


def test_identity_convolutions_carry_records_to_the_trap(in_empty, digits):
    torch.manual_seed(0)
    options = {
        "batch_size": 20,
        "mode": "trap",
        "normalize": "0.5,0.5",
        "save_trap": "t.safetensors",
    }
    assert simulated(digits, plain_cnn(), **options).recall == 1
    assert len(trap_signs(load_file("t.safetensors"))) == 3


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (lambda: [nn.Linear(196, 10)], "no hidden"),
        (lambda: [nn.Linear(196, 50), nn.Tanh(), nn.Linear(50, 10)], "ReLU"),
        (lambda: [nn.Linear(196, 50), nn.BatchNorm1d(50), nn.ReLU(), nn.Linear(50, 10)], "norm"),
    ],
)
def test_a_shape_that_rules_the_probe_out_is_not_reported_as_safe(digits, layers, cause):
    result = simulated(digits, nn.Sequential(nn.Flatten(), *layers()), batch_size=50)
    assert (result.applicable, result.recall) == (False, None)
    assert "Not applicable" in result.summary
    assert cause in result.summary


def test_dropout_does_not_stop_the_trap(digits):
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(196, 800), nn.ReLU(), nn.Dropout(0.3), nn.Linear(800, 10)
    result = simulated(digits, nn.Sequential(*layers), batch_size=30, mode="trap")
    assert min(result.close, result.precision) > 0.7


@pytest.mark.parametrize("probe", ["dlg", "inverting-gradients"])
def test_gradient_matching_serves_a_smooth_model(digits, probe):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(196, 50), nn.Tanh(), nn.Linear(50, 10))
    result = simulated(digits, model, batch_size=1, probe=probe)
    assert result.close == 1
    # Only the cosine attack keeps to the pixels' range.
    assert (result.x.min() >= 0) == (probe != "dlg")


def test_a_blurry_average_and_a_repeated_claim_do_not_count(digits):
    x = torch.tensor(digits[0][digits[1] == 1]) / 255
    claims = torch.cat([x[:1], x[:1], x[1:2] + 0.02, x[:10].mean(0, keepdim=True)])
    scored = score(Recovered("peeling", claims), torch.cat([x[:10], x[:1]]), x[10:])
    assert (len(scored.truth), scored.exact.sum(), scored.close.sum()) == (10, 1, 2)


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize("trap", ["bins", "quantile", "mirrored"])
@pytest.mark.parametrize("data", ["mnist", "adult"])
def test_every_trap_is_flagged(in_empty, data, trap, batch):
    simulated(data, "mlp:64", trap=trap, batch_size=batch, probe="rows", save_trap="t.safetensors")
    assert fuaudit.inspect("t.safetensors").trap_signs


def test_honest_models_are_not_flagged(trained_run):
    assert not fuaudit.inspect(trained_run / "before.safetensors").trap_signs
    assert not fuaudit.inspect(Path(__file__).parents[2] / "fixtures/adult/old.pt").trap_signs
    torch.manual_seed(0)
    assert not any(trap_signs(plain_cnn().state_dict()) for _ in range(20))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mlp", "needs --data"),
        ("before.safetensors after.safetensors --mode trap", "simulated client"),
        ("before.safetensors --batch-size 5000", "Lower --batch-size"),
        ("before.safetensors --save-trap t.safetensors", "--mode trap"),
        ("before.safetensors --mode trap --save-trap after.safetensors", "--force"),
        (
            "before.safetensors --data digits.npz --batch-size 2 --out digits.npz --force",
            "may not take",
        ),
        ("before.safetensors --batch-size 2 --out digits.npz", "may be your data"),
        (
            "after.safetensors --mode trap --save-trap after.safetensors --force",
            "one of the inputs",
        ),
        ("before.safetensors --probe best2", "no probe"),
    ],
)
def test_bad_usage_is_named(in_run, refused, line, cause):
    assert cause in refused(f"reconstruct {line}")
