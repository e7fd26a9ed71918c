"""A user's own object: honest mistakes in it are refused, and none of them gives a pass."""

import threading
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

import fuaudit
from fuaudit import InputError, Predictions
from fuaudit.audit.predictions import margins


def trained(module, x, y, lr=3e-3):
    optimizer, x, y = torch.optim.Adam(module.parameters(), lr), torch.tensor(x), torch.tensor(y)
    for _ in range(30):
        for rows in torch.randperm(len(x)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
            optimizer.step()
    return module


class Net:
    def __init__(self, x, y, seed):
        torch.manual_seed(seed)
        self.module = nn.Sequential(nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 10))
        trained(self.module, x, y)

    def score_records(self, batch):
        return Predictions.from_logits(self.module(torch.tensor(batch.x)).detach(), batch.y)

    def train_like(self, batch, seed):
        return type(self)(batch.x, batch.y, seed)

    def train_more(self, batch, seed):
        torch.manual_seed(seed)
        trained(self.module, batch.x, batch.y, 1e-3)
        return self


class Ridge:
    def __init__(self, x, y, seed):
        self.hidden = np.random.RandomState(seed).normal(0, 0.2, (196, 400))
        features = np.tanh(x @ self.hidden)
        self.head = np.linalg.solve(features.T @ features + np.eye(400), features.T @ np.eye(10)[y])

    def logits(self, x):
        return 8 * np.tanh(x @ self.hidden) @ self.head

    def score_records(self, batch):
        return Predictions.from_logits(self.logits(batch.x), batch.y)

    def train_like(self, batch, seed):
        return type(self)(batch.x, batch.y, seed)

    train_more = train_like


@pytest.fixture
def sets(in_empty, digits):
    x, y = digits[0].reshape(6000, -1) / 255, digits[1].astype(int)
    parts = {"forget": slice(200), "retain": slice(200, 1000), "shadow": slice(1000, 4000)}
    return {name: (x[rows], y[rows]) for name, rows in parts.items()}


def pair(kind, sets):
    everything = map(np.concatenate, zip(sets["forget"], sets["retain"], strict=True))
    return kind(*everything, 0), kind(*sets["retain"], 1)


def audit(before, after, sets, **options):
    return fuaudit.attack(before, after, **sets, **{"threat": "after-only", "workers": 1} | options)


def test_records_that_are_only_covered_up_come_back(sets):
    sets = {name: (x.astype(np.float32), y) for name, (x, y) in sets.items()}
    before, teacher = pair(Net, sets)
    after, (x, y) = deepcopy(before), map(torch.tensor, sets["forget"])
    wanted = torch.tensor(margins(teacher.module(x).detach().numpy(), y.numpy()))
    optimizer, is_true = torch.optim.Adam(after.module.parameters()), nn.functional.one_hot(y) > 0
    for _ in range(100):
        optimizer.zero_grad()
        logits = after.module(x)
        reached = logits[is_true] - logits.masked_fill(is_true, -1e9).logsumexp(1)
        (reached - wanted).square().mean().backward()
        optimizer.step()
    edited = deepcopy(after.module.state_dict())
    assert audit(before, after, sets, shadows=4).checks["influence"].code == "relearned"
    assert all(edited[name].equal(values) for name, values in after.module.state_dict().items())


def test_records_arrive_unrounded_so_a_stored_copy_is_found(sets):
    class Lookup(Ridge):
        def __init__(self, x, y, seed):
            super().__init__(x, y, seed)
            self.stored = {row.tobytes(): label for row, label in zip(x, y, strict=True)}

        def logits(self, x):
            return super().logits(x) + 3 * np.eye(11, 10)[self.looked_up(x)]

        def looked_up(self, x):
            return [self.stored.get(row.tobytes(), 10) for row in x]

    before, after = pair(Lookup, sets)
    after.stored = before.stored
    assert audit(before, after, sets).checks["residual_auc"].verdict == "fail"


def test_training_in_place_and_common_attribute_names_change_nothing(sets):
    class InPlace(Ridge):
        weights, features, recipe, digest = [1], None, "ridge", "the same"

        def train_like(self, batch, seed):
            self.__init__(batch.x, batch.y, seed)
            return self

    plain, odd = (audit(*pair(kind, sets), sets, threat=None) for kind in (Ridge, InPlace))
    assert odd.checks == plain.checks
    assert odd.inputs["before"] != odd.inputs["after"]
    # Code is known only by what it does, so even from the cache one group trains.
    assert audit(*pair(InPlace, sets), sets, threat=None).shadow_models.trained > 0


def warm(self, batch, seed):
    self.head = (self.head + Ridge(batch.x, batch.y, 0).head) / 2
    return self


def through_the_class(self, batch, seed):
    type(self).logits = staticmethod(Ridge(batch.x, batch.y, seed).logits)
    return self


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"train_like": warm}, "Start from new weights"),
        ({"train_like": lambda self, batch, seed: self}, "Start from new weights"),
        ({"train_like": lambda self, b, seed: Ridge(b.x, b.y, None)}, "Draw all from its seed"),
        ({"train_like": through_the_class}, "scores changed"),
        ({"train_like": lambda *_: None}, "returned a NoneType"),
        ({"train_like": lambda *_: 1 / 0}, "train_like: raised ZeroDivisionError"),
        ({"train_more": property()}, "relearning test needs train_more"),
        ({"score_records": lambda self, batch: self.logits(batch.x)}, "returned a ndarray"),
        ({"logits": lambda self, x: x[:, :3]}, "score_records: raised IndexError"),
        ({"logits": lambda self, x: np.full((len(x), 10), np.nan)}, "NaN or infinite"),
        ({"score_records": lambda _, b: Predictions.from_scores(b.y[:, None], b.y)}, "shape"),
        ({"score_records": lambda _, b: Predictions.from_scores(b.y, 1)}, "shape"),
        ({"lock": threading.Lock()}, "Pickling"),
    ],
)
def test_a_mistake_is_named(sets, changes, cause):
    with pytest.raises(InputError, match=cause):
        audit(*pair(type("Mistaken", (Ridge,), changes), sets), sets)
