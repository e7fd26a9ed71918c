"""Networks as people really build and save them."""

import time
from collections import OrderedDict
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from helpers import reproduces
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import fuaudit
from fuaudit.arguments import Arguments
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.parametrised import folded, kept_under_masks
from fuaudit.sources.pair import read_pair

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def block(inputs, outputs, size, *more, **options):
    return nn.Conv2d(inputs, outputs, size, **options), *more, nn.ReLU()


def head(*widths):
    hidden = [m for a, b in pairwise(widths[:-1]) for m in (nn.Linear(a, b), nn.ReLU())]
    return nn.Flatten(), *hidden, nn.Linear(*widths[-2:])


def pool():
    return nn.MaxPool2d(2)


CONVNETS = {
    "the tutorial's": lambda: (
        *block(1, 6, 5),
        pool(),
        *block(6, 16, 5),
        pool(),
        *head(256, 120, 84, 10),
    ),
    "the MNIST example's": lambda: (*block(1, 4, 3), *block(4, 8, 3), pool(), *head(1152, 16, 10)),
    "FedAvg's": lambda: (
        *(*block(1, 4, 5, padding=2), pool(), *block(4, 8, 5, padding=2), pool()),
        *head(392, 16, 10),
    ),
    "normalised": lambda: (
        *block(1, 4, 3, nn.BatchNorm2d(4), stride=2, padding=1, bias=False),
        nn.AdaptiveAvgPool2d(1),
        *head(4, 10),
    ),
}


@pytest.mark.parametrize("unnamed", [False, True])
@pytest.mark.parametrize("kind", CONVNETS)
def test_a_plain_convolutional_network_is_inferred(kind, unnamed):
    assert reproduces(nn.Sequential(*CONVNETS[kind]()), torch.rand(3, 1, 28, 28), unnamed=unnamed)


@pytest.mark.parametrize("groups", [2, 32])
def test_a_resnet_with_group_norm_is_inferred(groups):
    model = torchvision.models.resnet18(num_classes=5, norm_layer=partial(nn.GroupNorm, groups))
    assert reproduces(model, torch.rand(2, 3, 32, 32))


def test_googlenet_is_tried_with_transform_input_and_trains(in_empty):
    options = {"num_classes": 3, "aux_logits": False, "init_weights": False}
    model = torchvision.models.googlenet(transform_input=True, **options)
    for layer in model.modules():
        layer.momentum = 1
    assert reproduces(model, torch.rand(4, 3, 32, 32), "torchvision:googlenet")
    data = (
        np.random.default_rng(0).integers(256, size=(28, 32, 32, 3), dtype=np.uint8),
        np.arange(28) % 2,
    )
    small = {"clients": 1, "rounds": 1, "epochs": 1, "train_size": 4, "history": "none", "lr": 1e-4}
    assert fuaudit.train(data=data, model="torchvision:googlenet", **small).before.exists()


@pytest.mark.parametrize("part", ["attention.query", "mix"])
def test_many_layers_of_one_width_are_inspected_at_once(part):
    shapes = {f"{n}.{part}{k}": (32, 32) for n in range(12) for k in range(3)}
    shapes |= {"words": (99, 32), "classifier": (2, 32)}
    started = time.process_time()
    result = fuaudit.inspect(
        {f"{name}.weight": torch.randn(shape) for name, shape in shapes.items()}
    )
    assert (result.architectures, time.process_time() - started < 5) == ([], True)


def test_a_tied_tensor_counts_once():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10, bias=False))
    model[1].weight = model[0].weight
    assert fuaudit.inspect(model).values == 40


def test_a_file_that_cannot_be_audited_is_named_for_what_it_is(in_empty):
    weight = torch.quantize_per_tensor(torch.randn(3, 4), 0.1, 0, torch.qint8)
    torch.save(
        {"0.scale": torch.ones(()), "0._packed_params._packed_params": (weight, None)}, "q.pt"
    )
    np.savez("flower.npz", np.fromiter([np.ones((3, 4)), np.ones(3)], object))
    for kind in (torch.int8, torch.float8_e4m3fn):
        with pytest.raises(fuaudit.InputError, match="a quantised model"):
            read_checkpoint({"0.weight": torch.ones(3, 4).to(kind), "0.scale": torch.ones(())})
    for name, cause in {
        "q.pt": "a quantised model",
        "flower.npz": r"savez\(path, \*arrays",
    }.items():
        with pytest.raises(fuaudit.InputError, match=cause):
            read_checkpoint(name)


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


COMPUTED = {
    "masks": lambda layer: prune.l1_unstructured(layer, "weight", 0.3),
    "weight norm": parametrizations.weight_norm,
    "older weight norm": nn.utils.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "older spectral norm": nn.utils.spectral_norm,
    "your own": lambda layer: parametrize.register_parametrization(layer, "weight", Doubled()),
}


def mlp(change=None):
    model = nn.Sequential(OrderedDict(a=nn.Linear(196, 32), relu=nn.ReLU(), b=nn.Linear(32, 10)))
    if change:
        change(model.a)
    return model


@pytest.mark.parametrize("kind", [*COMPUTED][:-1])
def test_pytorchs_computed_weights_need_no_model(kind):
    assert reproduces(mlp(COMPUTED[kind]), torch.rand(4, 196))


@pytest.fixture(scope="module")
def sets(digits):
    x, y = torch.tensor(digits[0]).flatten(1) / 255, torch.tensor(digits[1]).long()
    parts = {"forget": slice(200), "retain": slice(200, 700), "shadow": slice(700, 3500)}
    return {name: (x[rows], y[rows]) for name, rows in parts.items()}


def fitted(seed, build, *parts):
    torch.manual_seed(seed)
    model, (x, y) = build(), map(torch.cat, zip(*parts, strict=True))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(15):
        for rows in torch.randperm(len(y)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    return model


RECIPE = {"optimizer": "adam", "lr": 0.01, "epochs": 15, "batch_size": 64, "shadows": 4}


@pytest.mark.parametrize("kind", ["masks", "older spectral norm", "your own"])
def test_the_weights_that_a_model_computes_are_attacked_like_any_others(in_empty, sets, kind):
    before = fitted(0, partial(mlp, COMPUTED[kind]), sets["forget"], sets["retain"])
    after = fitted(1, partial(mlp, COMPUTED[kind]), sets["retain"])
    result = fuaudit.attack(before, after, attacks=["gradient-alignment"], **sets, **RECIPE)
    assert result.checks["reconstructed"].verdict == "pass"
    assert abs(result.checks["influence"].value) < 0.5
    assert {attack.name: attack.auc for attack in result.attacks}["gradient-alignment"] != 0.5


@pytest.mark.parametrize("is_retrained", [True, False])
def test_a_pruned_after_model_is_audited_and_may_hide_no_old_weights(in_empty, sets, is_retrained):
    before = fitted(0, mlp, sets["forget"], sets["retain"])
    torch.save(before.state_dict(), "old.pt")
    after = fitted(0, mlp, sets["retain"]) if is_retrained else before
    prune.l1_unstructured(after.a, "weight", 0.3)
    torch.save(after.state_dict(), "new.pt")
    result = fuaudit.attack(Path("old.pt"), Path("new.pt"), **sets, **RECIPE)
    assert ("nothing_carried_over" in result.controls) != is_retrained
    assert (result.checks["influence"].verdict == "fail") != is_retrained


def test_every_method_serves_a_run_with_computed_weights_or_says_why_not(in_empty, digits):
    Path("net.py").write_text(
        "from torch import nn\nfrom torch.nn.utils import parametrizations, prune\n"
        "def build():\n"
        "    first = prune.random_unstructured(nn.Linear(196, 16), 'weight', 0.3)\n"
        "    last = parametrizations.weight_norm(nn.Linear(16, 10))\n"
        "    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), last)\n"
    )
    options = {
        "data": digits,
        "model": "net.py:build",
        "clients": 3,
        "rounds": 2,
        "train_size": 200,
    }
    compared = fuaudit.compare(seeds=1, audit=False, **options).methods
    assert [method.reason for method in compared if method.status == "failed"] == []


def test_a_pruned_recurrent_layer_is_read_as_a_dense_one():
    layer = prune.l1_unstructured(nn.GRU(3, 4), "weight_hh_l0", 0.5)
    assert folded(layer.state_dict())["weight_hh_l0"].equal(layer.weight_hh_l0)


UNUSUAL = {
    "padded once": lambda: (
        *block(1, 6, 3, padding=1),
        pool(),
        *block(6, 8, 3),
        pool(),
        *head(32, 10),
    ),
    "pooled early": lambda: (*block(1, 8, 3), pool(), *block(8, 8, 3), *head(128, 10)),
    "norm last": lambda: (*block(1, 8, 3, padding=1), nn.BatchNorm2d(8), pool(), *head(392, 10)),
    "tanh head": lambda: (*block(1, 8, 3), pool(), *head(288, 32), nn.Tanh(), nn.Linear(32, 10)),
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_the_data_leads_to_a_convolutional_networks_own_design(in_empty, sets, kind):
    images = {name: (x.view(-1, 1, 14, 14), y) for name, (x, y) in sets.items()}
    model = fitted(0, lambda: nn.Sequential(*UNUSUAL[kind]()), images["forget"], images["retain"])
    state = model.eval().state_dict()
    images["activation"] = "relu" if kind == "pooled early" else None
    case = read_pair(state, state, Arguments.of(images | {"shadows": 0})).case
    found = case.before.learner.logits(case.before.weights, case.sets.forget)
    # A leaky ReLU may fit as well as a plain one.
    assert np.corrcoef(found.ravel(), model(images["forget"][0]).detach().ravel())[0, 1] > 0.999


def test_a_second_pruning_does_not_dilute_old_weights_under_the_first():
    rng = torch.Generator().manual_seed(0)
    old, new, draws = torch.randn(3, 40, 50, generator=rng)
    after = {
        "a.weight_orig": torch.where(draws < -1, old, new),
        "a.weight_mask": (draws > 0).float(),
    }
    assert kept_under_masks({"a.weight": old}, after) == (draws < -1).sum()
