import json
from pathlib import Path

import pandas as pd
import pytest
import torch

import fuaudit
from fuaudit.simulation.costs import PeakMemory
from fuaudit.simulation.unlearners.retrain import Retrain
from fuaudit.studies.entrants import Entrant


def test_a_shared_audit_equals_the_methods_own(in_run):
    result = fuaudit.compare("finetune,fedaccum,prune", seeds=1, shadows=6)
    _, fedaccum, prune = result.methods
    assert (prune.status, prune.reason) == ("skipped", "It can only remove a whole class.")
    made = fuaudit.unlearn("fedaccum", force=True)
    alone = fuaudit.attack(made.before, made.after, shadows=6, attacks=[])
    for name in ("influence", "deletion_auc"):
        assert fedaccum.checks[name].value == pytest.approx(alone.checks[name].value, abs=2e-3)
    assert fedaccum.figures["test_accuracy"].value == made.accuracy["after"].test


def test_failing_methods_lose_nobody_elses_results(in_run):
    def crashes(model, forget, retain):
        raise ValueError("no")

    def spoils_shadows(model, forget, retain, calls=iter(range(99))):  # noqa: B008
        model.fc1.bias.data *= 1 if next(calls) < 2 else torch.nan

    result = fuaudit.compare([crashes, spoils_shadows, "finetune"], seeds=1, shadows=4)
    assert [(method.status, method.verdict) for method in result.methods] == [
        ("failed", None),
        ("failed", None),
        ("done", "fail"),
    ]
    assert "shadow" in result.methods[1].reason


def test_costs_and_every_output(in_run, cli):
    files = set(in_run.glob("*.safetensors"))
    code, out, _ = cli(
        "compare --methods retrain,fedaccum,knot,finetune --set finetune.rounds=2 --seeds 2 "
        "--no-audit --csv c.csv --json c.json --plot c.png"
    )
    assert (code, set(in_run.glob("*.safetensors"))) == (0, files)
    assert max(map(len, out.splitlines())) <= 80
    table = pd.read_csv("c.csv", index_col="method")
    model = Path("before.safetensors").stat().st_size
    assert table.loc["retrain", "bytes_sent"] == pytest.approx(2 * 4 * 12 * model, rel=0.01)
    assert table["passes"].to_dict() | {"knot": 0} == {
        "retrain": 48,
        "fedaccum": 0,
        "knot": 0,
        "finetune": 8,
    }
    assert table.loc["retrain", "distance_low"] < table.loc["retrain", "distance"]
    assert table.loc["retrain", "distance"] < table.loc["finetune", "distance"]
    assert json.loads(Path("c.json").read_text())["seeds"] == [0, 1]
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--set lr=1", "METHOD.NAME"),
        ("--seeds 0", "--seeds"),
        ("--plot a.gif", ".png"),
        ("--methods x", "no unlearner"),
    ],
)
def test_bad_options_are_refused_before_any_work(in_empty, refused, line, cause):
    assert cause in refused(f"compare {line}")
    assert not list(in_empty.iterdir())


def test_peak_memory_counts_what_is_held_at_once():
    with PeakMemory() as memory:
        kept = torch.zeros(1000)
        for _ in range(5):
            torch.ones(500).view(5, 100).mul_(2)
    assert memory.peak == kept.nbytes + 2000


def test_no_interval_crosses_a_bound_and_your_own_method_has_a_cost(in_run):
    def two_passes(model, forget, retain):
        for _ in range(2):
            model(retain[0]).sum().backward()

    mine, _ = fuaudit.compare([two_passes, "finetune"], seeds=2, audit=False).methods
    assert (mine.figures["passes"].value, mine.figures["bytes_sent"].value) == (2, None)
    figures = [{"test_accuracy": a, "seconds": s} for a, s in ((0.9, 0.1), (1, 0.3))]
    found = Entrant(Retrain(), figures=figures).result().figures
    assert (found["test_accuracy"].high, found["seconds"].low) == (1, 0)
