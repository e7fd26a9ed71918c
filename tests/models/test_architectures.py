from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import reproduces
from torch import nn

from fuaudit import InputError
from fuaudit.data.records import Records
from fuaudit.models.builtin import builtin
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.outputs import readings
from fuaudit.models.specs import for_checkpoint
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Recipe, Task


def named(**layers):
    return nn.Sequential(OrderedDict(layers))


MLPS = {
    "linear": lambda: nn.Linear(6, 3),
    "one logit": lambda: nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 1)),
    "deep": lambda: nn.Sequential(*(m for _ in range(7) for m in (nn.Linear(6, 6), nn.GELU())))[
        :-1
    ],
    "norm first": lambda: nn.Sequential(
        nn.Linear(6, 5, False), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3)
    ),
    "norm last": lambda: nn.Sequential(
        nn.Linear(6, 5), nn.ReLU(), nn.BatchNorm1d(5), nn.Linear(5, 3)
    ),
    "second norm": lambda: nn.Sequential(
        nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3)
    ),
    "words": lambda: named(
        stem=nn.Linear(6, 5), a=nn.ELU(), middle=nn.Linear(5, 5), b=nn.ELU(), head=nn.Linear(5, 3)
    ),
}


@pytest.mark.parametrize("unnamed", [False, True])
@pytest.mark.parametrize("kind", MLPS)
def test_an_mlp_is_inferred(kind, unnamed):
    assert reproduces(MLPS[kind](), torch.randn(8, 6), unnamed=unnamed)


def test_a_norm_without_statistics_is_not_guessed_at():
    layers = {
        "fc1": nn.Linear(6, 5),
        "ln1": nn.LayerNorm(5),
        "act": nn.ReLU(),
        "fc2": nn.Linear(5, 3),
    }
    assert reproduces(named(**layers), torch.randn(8, 6))
    with pytest.raises(InputError, match="statistics are missing"):
        reproduces(nn.Sequential(*layers.values()), torch.randn(8, 6))


@pytest.mark.parametrize("name", ["mlp:9,7", "cnn", "resnet18", "text"])
def test_fuaudits_own_models_are_inferred(name):
    x = torch.randint(99, (4, 9)) if name == "text" else torch.rand(4, 1, 12, 12)
    assert reproduces(builtin(name, tuple(x.shape[1:]), 4).seeded(0), x)


@pytest.mark.parametrize(
    "name", ["resnet34", "mobilenet_v3_small", "squeezenet1_1", "regnet_x_400mf"]
)
def test_torchvisions_classifiers_are_inferred(name):
    assert reproduces(torchvision.models.get_model(name, num_classes=7), torch.rand(2, 3, 40, 40))


def test_a_resnet_with_the_usual_small_stem_is_inferred_even_from_a_list():
    model = torchvision.models.resnet18(num_classes=10)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    assert reproduces(model, torch.rand(2, 3, 16, 16), unnamed=True)


def test_a_timm_name_takes_its_classes_from_the_checkpoint():
    model = timm.create_model("resnet10t", num_classes=4, in_chans=1)
    assert reproduces(model, torch.rand(2, 1, 32, 32), "timm:resnet10t(in_chans=1)")
    with pytest.raises(InputError, match="timm has no model"):
        reproduces(model, torch.rand(2, 1, 32, 32), "timm:local-dir:somewhere")


def test_vit_trains_for_a_step_and_is_recognised():
    records = Records(torch.rand(2, 1, 28, 28), torch.tensor([0, 1]))
    engine = Engine(builtin("vit-b16", (1, 28, 28), 2), records, torch.device("cpu"))
    start = engine.initial(0)
    (trained,) = engine.train([Task(start, np.arange(2), Recipe("adamw", lr=1e-3), 0)])
    assert not torch.equal(trained["heads.head.weight"], start["heads.head.weight"])
    assert [a.name for a in for_checkpoint(None, read_checkpoint(trained))] == [
        "torchvision:vit_b_16"
    ]


def test_shadows_of_a_module_inherit_none_of_its_weights():
    model = nn.TransformerEncoderLayer(8, 2, 16)
    model.position = nn.Parameter(torch.randn(8))
    (architecture,) = for_checkpoint(model, read_checkpoint(model))
    for name, tensor in architecture.initial(0).items():
        assert tensor.std() == 0 or not torch.equal(tensor, model.state_dict()[name])


LOGITS = torch.tensor([[0.0, 30], [0, -3], [0, 2]])


@pytest.mark.parametrize(
    "output",
    [
        LOGITS,
        LOGITS.softmax(1),
        LOGITS.log_softmax(1),
        LOGITS[:, 1],
        LOGITS[:, 1:],
        (LOGITS, None),
        {"loss": torch.ones(()), "scores": LOGITS},
        SimpleNamespace(hidden=torch.ones(3, 2), logits=LOGITS),
    ],
)
def test_any_output_gives_the_same_margins(output):
    (reading,) = readings(output, 3)
    assert reading.logits(output).diff()[:, 0].tolist() == pytest.approx([30, -3, 2], abs=1e-5)


def test_one_probability_becomes_two_logits():
    output = torch.tensor([-3.0, 2]).sigmoid()
    assert readings(output, 2)[0].logits(output).flatten().tolist() == pytest.approx(
        [0, -3, 0, 2], abs=1e-5
    )
