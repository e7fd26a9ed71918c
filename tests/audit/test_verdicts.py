"""Whole audits of a small real run."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import fuaudit
from fuaudit.audit.attacks import ATTACKS
from fuaudit.data.bundled import SAMPLES
from fuaudit.data.records import Records
from fuaudit.models.builtin import builtin
from fuaudit.scoring import perturbations
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Recipe, Task

BEFORE, AFTER = "before.safetensors", "after.safetensors"


def audit(after=AFTER, **options):
    return fuaudit.attack(BEFORE, after, **{"shadows": 8, "attacks": []} | options)


def altered(change):
    state = load_file(BEFORE)
    change(state)
    save_file(state, "altered.safetensors")
    return "altered.safetensors"


def test_retraining_passes_and_no_shadow_trains_on_a_scored_record(in_run, monkeypatch):
    train, seen = Engine.train, set()

    def spy(engine, tasks):
        seen.update(row for task in tasks for row in task.rows)
        return train(engine, tasks)

    monkeypatch.setattr(Engine, "train", spy)
    result = audit()
    assert result.checks["influence"].verdict == result.checks["residual_auc"].verdict == "pass"
    assert result.checks["deletion_auc"].low > 0.55
    assert all(control.holds for control in result.controls.values())
    assert seen
    assert not seen & {*result.scores["forget"].rows, *result.scores["holdout"].rows}


def test_the_untouched_model_fails(in_run):
    result = audit(BEFORE)
    assert (result.verdict, result.exit_code) == ("fail", 1)
    assert result.checks["influence"].value == pytest.approx(1)
    assert result.checks["residual_auc"].low > 0.55


def test_finetuning_fails(in_run):
    fuaudit.unlearn("finetune", settings={"rounds": 1}, force=True)
    assert audit().checks["influence"].verdict == "fail"


def test_shrunken_logits_fail(in_run):
    after = altered(lambda state: [state[name].div_(3) for name in ("fc2.weight", "fc2.bias")])
    assert audit(after).checks["influence"].verdict == "fail"


def test_outputs_that_overflow_are_refused(in_run):
    with pytest.raises(fuaudit.InputError, match="overflow"):
        audit(altered(lambda state: state["fc2.weight"].fill_(3e38)))


def test_a_ruined_model_fails(in_run):
    result = audit(altered(lambda state: state["fc2.weight"].zero_()), shadows=4)
    assert result.checks["accuracy_drop"].verdict == result.verdict == "fail"
    assert result.checks["influence"].verdict != "pass"


def test_swapped_files_never_pass(in_run):
    assert fuaudit.attack(AFTER, BEFORE, shadows=6, attacks=[]).verdict != "pass"


@pytest.mark.parametrize("share", [0.0005, 0.005])
def test_a_handful_of_records_never_passes_however_loose_the_limits(in_new_run, share):
    fuaudit.unlearn("retrain", forget=f"random:{share}", force=True)
    loose = {"influence": 99, "residual_auc": 1, "deletion_auc": 1, "deletion_tpr": 1}
    result = audit(limits=loose, shadows=4, attacks=["distance-mlp"])
    assert (result.verdict, result.exit_code) == ("inconclusive", 3)
    assert [record.row for record in result.exposed] == [None] * result.records["forget"]
    assert all(0 < record.residual_p <= 1 for record in result.exposed)


def test_shadows_unlike_the_before_model_never_give_a_pass(in_run):
    toml = in_run / "fuaudit.toml"
    toml.write_text(toml.read_text().replace("lr = 0.3", "lr = 0.001"))
    result = audit()
    assert not result.controls["shadows_resemble_before"].holds
    assert result.verdict == "inconclusive"


def test_a_skewed_client_does_not_look_like_a_leak(in_empty, digits):
    options = {"clients": 4, "rounds": 12, "train_size": 2000, "partition": "dirichlet:0.3"}
    fuaudit.unlearn("retrain", data=digits, **options)
    checks = audit().checks
    assert checks["residual_auc"].low < 0.5 < checks["residual_auc"].high
    assert checks["influence"].low < 0 < checks["influence"].high


def test_a_deleted_class_is_not_hidden_by_silencing_its_output(in_new_run):
    fuaudit.unlearn("retrain", forget="class:7", force=True)
    retrained = audit(shadows=18)
    assert retrained.checks["influence"].verdict == "pass"
    assert retrained.checks["accuracy_drop"].verdict == "pass"
    assert retrained.deleted_class.rank == 1
    silenced = altered(lambda state: (state["fc2.weight"][7].zero_(), state["fc2.bias"][7].zero_()))
    assert audit(silenced, forget="class:7", shadows=18).checks["influence"].verdict == "fail"


def test_when_only_the_pair_leaks_it_says_so_and_after_only_passes(in_run):
    result = audit(limits={"deletion_auc": 0.52})
    assert result.verdict == "fail"
    assert result.summary.startswith("The audit found no trace")
    assert "holds both models can tell" in result.summary
    assert "old checkpoint" in result.next_steps[0]
    result = audit(limits={"deletion_auc": 0.52}, threat="after-only")
    assert (result.verdict, result.checks["deletion_auc"].verdict) == ("pass", "skipped")


@pytest.mark.parametrize("shadows", [2, 3, 5])
def test_any_number_of_shadows_is_trained_exactly(in_run, shadows):
    result = audit(BEFORE, shadows=shadows)
    assert (result.shadow_models.trained, result.verdict) == (shadows, "fail")


def test_the_attacks_on_one_model_find_the_records_that_it_holds(in_run):
    names = [name for name, attack in ATTACKS.items() if attack.question == "residual"]
    result = audit(BEFORE, attacks=names, shadows=32, threat="after-only", unlearner="finetune")
    areas = {attack.name: attack.auc for attack in result.attacks}
    assert min(areas[name] for name in ("loss", "entropy", "quantile")) > 0.5
    assert min(areas[name] for name in ("lira-online", "lira-offline", "u-lira", "rmia")) > 0.58
    assert areas["calibrated-after"] > max(areas["lira-offline"], areas["shokri"], areas["loss"])
    assert any("never stored" in assumption for assumption in result.assumptions)


def test_without_shadows_a_model_can_fail_but_never_pass(in_run):
    assert audit(BEFORE, shadows=0).verdict == "fail"
    result = audit(shadows=0)
    assert (result.verdict, result.shadow_models.trained) == ("inconclusive", 0)


def test_ascent_is_caught_by_the_weights_without_being_told(in_new_run):
    made = fuaudit.unlearn("ascent", forget="random:0.05", force=True)
    save_file({name: t * 1.0001 for name, t in load_file(made.after).items()}, "other.safetensors")
    white, black = (
        audit("other.safetensors", forget="random:0.05", shadows=12, threat=threat, exposed=3)
        for threat in ("white-box", "black-box")
    )
    assert white.checks["deletion_tpr"].value > black.checks["deletion_tpr"].value + 0.1
    assert white.pair_gain.low > 0
    assert white.verdict == "fail"
    assert {attack.access for attack in black.attacks} == {"black-box"}
    top = white.scores["forget"].rows[np.argsort(-white.scores["forget"].deletion)[:30]]
    assert len(white.exposed) == 3
    assert white.exposed[0].row in top


def test_the_client_that_left_is_ranked_first(in_run):
    fuaudit.unlearn("retrain", settings={"same-start": True}, force=True)
    result = audit(attacks=["retained-weights"])
    assert (result.departed_client.rank, result.departed_client.candidates) == (1, 5)


def test_an_attack_that_gives_nan_withholds_a_pass(in_run, monkeypatch):
    broken = replace(ATTACKS["loss"], score=lambda evidence: evidence.suspects * np.nan)
    monkeypatch.setitem(ATTACKS, "loss", broken)
    assert audit(attacks=["loss"]).checks["residual_auc"].verdict == "inconclusive"


def test_an_attack_outside_the_threat_is_refused(in_run):
    with pytest.raises(fuaudit.InputError, match="outside the black-box threat"):
        audit(attacks=["row-space"], threat="black-box")


def test_every_attack_runs_and_calibration_beats_the_difference_classifiers(in_run):
    fuaudit.unlearn("retrain", settings={"same-start": True}, force=True)
    attacks = {attack.name: attack for attack in audit(attacks="all", shadows=24).attacks}
    assert ATTACKS.keys() - attacks.keys() == {"moved-rows"}
    chen = [attack for attack in attacks.values() if attack.deg_count is not None]
    assert len(chen) == 20
    assert attacks["calibrated-pair"].auc > max(attack.auc for attack in chen) > 0.53
    assert attacks["calibrated-pair"].auc > attacks["calibrated-before"].auc
    assert attacks["combined-pair"].auc > attacks["calibrated-pair"].auc + 0.03
    strong = ["gradient-alignment", "row-space", "loss-ratio", "retained-weights", "label-only"]
    for name in [*strong, "retained-outputs", "quantile-pair", "nasr-passive", "nasr-active"]:
        assert attacks[name].auc > 0.54, name
    for attack in attacks.values():
        assert attack.question != "residual" or abs(attack.auc - 0.5) < 0.08, attack.name


def test_shuffled_and_rescaled_hidden_units_hide_nothing_from_the_weight_attacks(in_run):
    state = load_file(fuaudit.unlearn("retrain", settings={"same-start": True}, force=True).after)
    plain = {name: tensor * 1.0001 for name, tensor in state.items()}
    order, scale = np.random.default_rng(0).permutation(128), torch.linspace(0.5, 2, 128)
    disguised = state | {
        "fc1.weight": state["fc1.weight"][order] * scale[:, None],
        "fc1.bias": state["fc1.bias"][order] * scale,
        "fc2.weight": state["fc2.weight"][:, order].contiguous() / scale,
    }
    results = []
    for weights in (plain, disguised):
        save_file(weights, "other.safetensors")
        results.append(audit("other.safetensors", shadows=12))
    first, second = (result.checks["deletion_auc"].value for result in results)
    assert second == pytest.approx(first, abs=0.02)
    assert results[1].pair_gain.low > 0.02


def test_one_class_that_is_still_held_fails_a_deletion_of_several(in_new_run):
    made = fuaudit.unlearn("retrain", forget=["class:0", "class:7"], force=True)
    result = audit(made.after, forget=["class:0", "class:3", "class:7"], shadows=16)
    assert result.checks["influence"].verdict == "fail"


def test_perturbed_copies_make_up_for_the_retained_records(in_empty, monkeypatch):
    with np.load(SAMPLES["mnist"].path) as file:
        x, y = torch.tensor(file["x"][:7000, None]) / 255, torch.tensor(file["y"][:7000]).long()
    engine = Engine(builtin("mlp:32", (1, 28, 28), 10), Records(x, y), torch.device("cpu"))
    recipe = {"optimizer": "sgd", "lr": 0.1, "epochs": 15}
    pair = engine.train(
        [Task(engine.initial(n), np.arange(n, 1500), Recipe(**recipe), n) for n in (0, 300)]
    )
    recipe |= {"train_size": 1500, "activation": "relu", "shadows": 12, "threat": "black-box"}
    data = {"forget": (x[:300], y[:300]), "shadow": (x[1500:], y[1500:])}
    sharp = fuaudit.attack(*pair, **data, **recipe)
    monkeypatch.setattr(perturbations, "MOST_VALUES", 0)
    plain = fuaudit.attack(*pair, **data, **recipe, cache=False)
    widths = [r.checks["influence"].high - r.checks["influence"].low for r in (sharp, plain)]
    assert widths[0] < 0.9 * widths[1]
    areas = [{a.name: a.auc for a in r.attacks}["calibrated-before"] for r in (sharp, plain)]
    assert areas[0] > areas[1]


def test_wiping_the_pca_residuals_from_the_first_layer_does_not_pass(in_run, digits):
    x = torch.tensor(digits[0]).flatten(1) / 255
    axes = torch.linalg.svd(x, full_matrices=False)[2][:60]
    after = altered(lambda state: state["fc1.weight"].copy_(state["fc1.weight"] @ axes.T @ axes))
    assert audit(after).checks["influence"].verdict != "pass"


def test_the_kept_records_accuracy_is_the_plain_one(in_empty):
    options = {"data": "adult", "rounds": 2, "train_size": 3000}
    made = fuaudit.unlearn("retrain", forget="class:>50K,random:0.2", **options)
    result = fuaudit.attack(made.before, made.after, shadows=0)
    assert result.accuracy["after"].retain == pytest.approx(made.accuracy["after"].retain)
    assert "--retain" not in result.to_json()
