"""Defenses under an attacker who knows them."""

from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import fuaudit
from fuaudit.arguments import Arguments
from fuaudit.erasure.verification import verify_locally
from fuaudit.report.charts import leakage_against_accuracy
from fuaudit.runs.opening import request_in
from fuaudit.runs.run import open_run
from fuaudit.settings import Settings
from fuaudit.simulation.defenses import parse_defenses
from fuaudit.simulation.unlearners.redistill import Redistill
from fuaudit.sources.client import client_case
from fuaudit.studies.experiment import experiment_in

BEFORE, AFTER = "before.safetensors", "after.safetensors"
QUICK = {"shadows": 6, "attacks": []}


@pytest.fixture(autouse=True)
def repeatable_secrets(monkeypatch):
    numbers = count(1)
    monkeypatch.setattr("fuaudit.seeds.secrets", SimpleNamespace(randbits=lambda _: next(numbers)))


def areas(result):
    return {attack.name: attack.auc for attack in result.attacks}


def test_temperature_is_undone_and_top_k_barely_helps(in_run):
    plain, warm, top = (
        fuaudit.attack(BEFORE, AFTER, threat="black-box", defense=defense, **QUICK)
        .checks["deletion_auc"]
        .value
        for defense in (None, "temperature:20", "top-k:2")
    )
    assert warm == pytest.approx(plain, abs=0.01)
    assert plain != top > 0.5 + (plain - 0.5) / 2


def test_output_defenses_leave_a_holder_of_the_weights_as_they_were(in_run):
    plain, noisy = (
        fuaudit.attack(BEFORE, AFTER, defense=defense, **QUICK) for defense in (None, "noise:3")
    )
    assert noisy.checks == plain.checks
    np.testing.assert_array_equal(noisy.scores["forget"].deletion, plain.scores["forget"].deletion)
    assert areas(noisy)["calibrated-pair"] < areas(plain)["calibrated-pair"]
    assert any("nothing against a holder of the weights" in note for note in noisy.assumptions)


def test_labels_alone_meet_the_label_only_attack_and_hide_no_influence(in_run):
    result = fuaudit.attack(BEFORE, BEFORE, threat="black-box", defense="label-only", **QUICK)
    assert min(areas(result)[name] for name in ("label-only", "calibrated-after")) > 0.52
    assert result.checks["influence"].verdict == "fail"


@pytest.mark.parametrize("defense", ["clip-noise:0.3", "prune:0.5", "quantize:4"])
def test_blurring_a_model_that_holds_the_records_still_fails(in_run, defense):
    made = fuaudit.unlearn("finetune", settings={"rounds": 1}, defense=defense, force=True)
    result = fuaudit.attack(BEFORE, made.after, **QUICK)
    assert (result.checks["influence"].verdict, result.defenses) == ("fail", [defense])
    assert f"Shadow pairs imitate finetune with {defense}." in result.assumptions


def test_noise_on_an_upload_is_secret_and_blunts_the_weight_attack(in_new_run):
    def leak(**more):
        made = fuaudit.unlearn("ascent", forget="random:0.05", force=True, **more)
        return fuaudit.attack(BEFORE, made.after, **QUICK).checks["deletion_auc"].value, made.sha256

    (plain, _), (noisy, first) = leak(), leak(defense="clip-noise:0.4")
    assert noisy < plain - 0.05
    assert fuaudit.unlearn("ascent", defense="clip-noise:0.4", force=True).sha256 != first


def test_each_release_defense_does_what_it_says():
    sent, rng = (
        {"w": torch.randn(50, 40, generator=torch.Generator().manual_seed(0))},
        np.random.default_rng(0),
    )

    def under(spec, origin=None):
        return parse_defenses(spec, "release")[0].on(sent, origin, rng)["w"]

    assert (under("prune:0.7") == 0).float().mean() == 0.7
    assert len(under("quantize:3").unique()) in (6, 7)
    assert (under("clip-noise:0.5") - sent["w"]).std() == pytest.approx(0.5, rel=0.1)
    assert (under("clip-noise:0,2", {"w": torch.ones(50, 40)}) - 1).norm() == pytest.approx(2)


def test_batched_requests_unlearn_further_records(in_run):
    plain, batched = (
        fuaudit.unlearn("retrain", force=True, defense=defense).accuracy["after"].retain
        for defense in (None, "batch-requests:800")
    )
    assert batched < plain - 0.02
    with pytest.raises(fuaudit.InputError, match="whole client"):
        fuaudit.unlearn("federaser", defense="batch-requests:5", force=True)


def test_the_server_adapts_its_trap_to_a_clients_defense(digits):
    def rebuilt(*defense):
        return fuaudit.reconstruct(
            "mlp:400", data=digits, batch_size=20, mode="trap", defense=defense
        )

    assert (rebuilt("aggregate:5").records, rebuilt("aggregate:5").recall) == (100, 1)
    assert rebuilt("batch:40").recall < 0.3
    assert rebuilt("clip-noise:0,0.001").recall == 1
    assert rebuilt("clip-noise:0.1").close > 0.5 > rebuilt("clip-noise:30").close


def test_defend_confirms_and_writes_the_cheapest_setting(in_run):
    fuaudit.unlearn("retrain", settings={"same-start": True}, force=True)
    limits = {
        "deletion_auc": 0.78,
        "deletion_tpr": 0.4,
        "accuracy_drop": 0.15,
        "influence": 0.7,
        "residual_auc": 0.65,
    }
    result = fuaudit.defend(
        BEFORE, AFTER, defense=["clip-noise:9", "clip-noise:0.5"], limits=limits, shadows=8
    )
    assert [trial.verdict == "pass" for trial in result.trials[:2]] == [False, False]
    assert result.recommended, result.next_steps
    assert (result.exit_code, result.recommended.defenses) == (0, ["clip-noise:0.5"])
    assert result.recommended.checks != result.trials[2].checks
    assert load_file(result.checkpoint).keys() == load_file(AFTER).keys()
    assert fuaudit.attack(BEFORE, result.checkpoint, **QUICK).defenses == ["clip-noise:0.5"]


def test_defend_says_when_no_defense_can_work(in_run, cli):
    fuaudit.unlearn("finetune", settings={"rounds": 1}, force=True)
    code, out, _ = cli(
        f"defend {BEFORE} {AFTER} --defense prune:0.5 --defense dropout:0.3 --shadows 4 "
        f"--plot d.svg"
    )
    assert (code, "such as retrain" in " ".join(out.split())) == (1, True)
    assert Path("d.svg").exists()
    assert not Path("defended.safetensors").exists()


def test_a_client_writes_its_upload_only_on_a_local_pass(in_run, cli, monkeypatch):
    monkeypatch.setattr("fuaudit.erasure.verification.ATTEMPTS", 2)
    monkeypatch.setattr("fuaudit.erasure.verification.SHADOWS", 4)
    weak = fuaudit.unlearn(
        "ascent", verify=True, settings={"loss-rise": 0.01}, out="weak.safetensors"
    )
    assert (weak.exit_code, weak.after, weak.settings["loss-rise"]) == (1, None, 0.02)
    assert not Path("weak.safetensors").exists()

    code, *_ = cli(
        "unlearn --verify --set blends=3000 --limit influence=1.5 --limit accuracy_drop=0.2 --out "
        "ok.safetensors"
    )
    assert (code, Path("ok.safetensors").exists()) == (0, True)


def test_a_client_needs_no_record_but_its_own(in_run, monkeypatch):
    monkeypatch.setattr("fuaudit.erasure.verification.SHADOWS", 4)
    run = open_run(Path(), Settings(), torch.device("cpu"))
    experiment = experiment_in(run, request_in(run, ["client:0"], 0))
    run.engine.records.x[run.split.client != 0] = torch.nan
    case = client_case(experiment.case, run.federation, run.split.client, 0)
    loose = Arguments({}, limits={"influence": 9, "accuracy_drop": 1})
    (attempt,) = verify_locally(case, experiment.deletion(0), Redistill(blends=2000), [], loose)
    assert attempt.audit.verdict == "pass"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --dir new --defense top-k:3", "is for `attack`"),
        ("train --dir new --defense dp", "dp:EPSILON[,CLIP]"),
        (f"attack {BEFORE} {AFTER} --defense top-k:0", "top-k:0"),
        (f"attack {BEFORE} {AFTER} --defense top-k:1 --defense label-only", "one defense"),
        (f"attack {BEFORE} {AFTER} --defense dp:1", "--epsilon"),
        ("unlearn --verify --method retrain --force", "Use ascent"),
        ("unlearn --verify --forget class:3 --experiment", "one client"),
        ("unlearn --force", "--method"),
        (f"defend {BEFORE} {AFTER} --out {AFTER} --force", "one of the inputs"),
    ],
)
def test_a_misplaced_defense_is_refused(in_run, refused, line, cause):
    assert cause in refused(line)


def test_claiming_a_defense_that_was_not_used_hides_no_leak(in_new_run, refused):
    made = fuaudit.unlearn("ascent", forget="random:0.05", force=True)
    assert "without it" in refused(f"attack {BEFORE} {AFTER} --defense clip-noise:1000")
    copy = {name: tensor * 1.0001 for name, tensor in load_file(made.after).items()}
    honest, lying = (
        fuaudit.attack(
            BEFORE,
            copy,
            forget="random:0.05",
            unlearner="ascent",
            defense=defense,
            shadows=9,
            attacks=[],
        ).checks["deletion_auc"]
        for defense in (None, "clip-noise:1000")
    )
    assert lying.verdict == honest.verdict == "fail"


def test_a_clients_audit_heeds_the_threat_and_the_cache_setting(in_run, monkeypatch):
    monkeypatch.setattr("fuaudit.erasure.verification.SHADOWS", 2)
    monkeypatch.setattr("fuaudit.erasure.verification.ATTEMPTS", 1)
    with Path("fuaudit.toml").open("a") as file:
        file.write('\n[audit]\ncache = false\nthreat = "after-only"\n')
    fuaudit.cache(clear=True)
    made = fuaudit.unlearn("ascent", verify=True, config="fuaudit.toml", force=True)
    assert (made.attempts[0].threat, fuaudit.cache().entries) == ("after-only", 0)


def test_defend_counts_a_person_once_and_calls_no_doubt_a_failure(in_example):
    def searched(**more):
        options = {
            "defense": "clip-noise:0.1",
            "shadows": 4,
            "threat": "after-only",
            "label": "outcome",
        }
        recipe = {"optimizer": "adam", "lr": 0.003, "epochs": 3, "train_size": 2800}
        loose = {"influence": 99, "residual_auc": 0.51, "accuracy_drop": 1}
        return fuaudit.defend("old.pt", "new.pt", limits=loose, **sets, **options, **recipe, **more)

    # Each person has five records that are all but the same.
    sets = {}
    for role, name in {"forget": "deleted", "shadow": "spare"}.items():
        table = pd.read_csv(f"{name}.csv")
        copies = table.loc[table.index.repeat(5)]
        number = table.select_dtypes("number").columns[0]
        nudged = copies[number] + 1e-3 * np.resize(range(5), len(copies))
        sets[role] = copies.assign(person=[f"{name}{n}" for n in copies.index], **{number: nudged})
    alone, grouped = searched(drop=["person"]), searched(group="person")
    widths = [
        search.trials[0].checks["accuracy_drop"].high - search.trials[0].checks["accuracy_drop"].low
        for search in (alone, grouped)
    ]
    assert widths[1] > 1.7 * widths[0]
    assert (grouped.verdict, grouped.exit_code) == ("inconclusive", 3)
    fuaudit.write_report(grouped, "report.md")
    assert "is not settled" in Path("report.md").read_text()

    (axes,) = leakage_against_accuracy(grouped).axes
    band = axes.collections[0].get_paths()[0].get_extents()
    assert (band.y0, band.y1, band.x1) == pytest.approx((0.49, 0.51, 100))
    assert all(
        axes.bbox.contains(*label.get_window_extent().p1)
        for label in axes.texts
        if label.get_text().isdigit()
    )
