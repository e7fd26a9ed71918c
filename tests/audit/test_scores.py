import numpy as np
import pytest
import torch
from helpers import toy_engine
from scipy.stats import norm
from torch import nn

from fuaudit.audit.attacks.lira import likelihood_ratio
from fuaudit.audit.attacks.thresholds import modified_entropy
from fuaudit.models.builtin import cnn, mlp
from fuaudit.scoring.models import Models
from fuaudit.scoring.weight_change import weight_change
from fuaudit.simulation.engine.gradients import as_matrix, factors, norms, telling_layers
from fuaudit.simulation.engine.task import Recipe, Task
from fuaudit.simulation.unlearners.ascent import ascending


def test_modified_entropy_punishes_a_confident_wrong_answer_which_entropy_does_not():
    logits = np.log([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]])
    right = -0.2 * np.log(0.8) - 2 * 0.1 * np.log(0.9)
    wrong = -0.9 * np.log(0.1) - 0.8 * np.log(0.2) - 0.1 * np.log(0.9)
    assert modified_entropy(logits, np.array([0, 0])) == pytest.approx([right, wrong])


def test_lira_is_the_ratio_of_two_gaussians_per_record():
    shadows = np.array([[4.0, 10], [6, 12], [0, 7], [4, 11]])
    trained = np.array([[True] * 2, [True] * 2, [False] * 2, [False] * 2])
    target = np.array([5.0, 5])
    expected = norm.logpdf(target, [5, 11], np.sqrt(2)) - norm.logpdf(target, [2, 9], np.sqrt(8))
    assert likelihood_ratio(target, shadows, trained) == pytest.approx(expected)


def strided():
    first = nn.Conv2d(1, 4, 3, 2, 1, bias=False)
    return nn.Sequential(first, nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(36, 3))


@pytest.mark.parametrize("build", [strided, lambda: cnn((1, 6, 6), 3, [4, 8])])
def test_factors_give_each_records_true_gradient(build):
    engine = toy_engine(build)
    state, layers = engine.initial(0), telling_layers(engine)
    (batch,) = factors(engine, state, list(layers.values()), np.arange(3))
    for record in range(3):
        logits, label = engine.module(engine.records.x[[record]])[0], engine.records.y[record]
        loss = logits[torch.arange(3) != label].logsumexp(0) - logits[label]
        named = dict(engine.module.named_parameters())
        gradient = dict(zip(named, torch.autograd.grad(loss, list(named.values())), strict=True))
        for name, sides in zip(layers, batch, strict=True):
            true, weights = as_matrix(gradient, name), as_matrix(state, name)
            assert norms(sides)[record].item() == pytest.approx(true.norm().item(), rel=1e-4)
            product = (sides[0] @ weights.T * sides[1])[record].sum().item()
            assert product == pytest.approx((true * weights).sum().item(), abs=1e-5)


def test_an_ascent_step_puts_its_records_in_the_row_space_and_along_the_change():
    engine, every = toy_engine(lambda: mlp((1, 6, 6), 3, [32])), np.arange(240)
    before = engine.initial(0)
    (after,) = engine.train([Task(before, every[:5], Recipe(), 0, ascending)])
    (measures,) = weight_change(
        Models(engine.records, engine.model(before), [engine.model(after)], None, every[40:], 0),
        every,
    )
    for column in (1, 2):
        assert measures[:5, column].min() > measures[5:, column].max()
