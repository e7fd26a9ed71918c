"""Defenses on a model's predictions. Each returns the logits as an attacker who knows the defense
would restore them. None hinders an attacker who has the weights."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import softmax

from fuaudit.arrays import Floats
from fuaudit.simulation.defenses.base import Defense, Stage

QUERIES = 100
COPIES = 16
TINY = np.finfo(np.float32).tiny

Model = Callable[[int | None], Floats]
"""The records' logits: as they are, or on their perturbed copy with that number."""


class OutputDefense(Defense):
    stage: ClassVar[Stage] = "outputs"

    @abstractmethod
    def restored(self, model: Model, rng: np.random.Generator) -> Floats: ...


class TopK(OutputDefense):
    name = "top-k"
    summary = "Predictions with the K largest probabilities. The attacker spreads the rest evenly"
    k: PositiveInt

    def restored(self, model: Model, rng: np.random.Generator) -> Floats:
        chances = softmax(model(None).astype(np.float64), 1)
        is_hidden = (-chances).argsort(1).argsort(1) >= self.k
        rest = (chances * is_hidden).sum(1, keepdims=True) / max(1, chances.shape[1] - self.k)
        return np.asarray(np.log(np.where(is_hidden, rest, chances) + TINY))


class LabelOnly(OutputDefense):
    name = "label-only"
    summary = "Predictions with the label alone. The attacker counts the labels of perturbed copies"

    def restored(self, model: Model, rng: np.random.Generator) -> Floats:
        predictions = (model(copy) for copy in (None, *range(COPIES)))
        votes = sum(p.argmax(1)[:, None] == np.arange(p.shape[1]) for p in predictions)
        return np.asarray(np.log(votes + 0.25))


class Noise(OutputDefense):
    name = "noise"
    summary = f"Adds normal noise to the probabilities. The attacker averages {QUERIES} queries"
    sigma: float = Field(ge=0, le=1000)

    def restored(self, model: Model, rng: np.random.Generator) -> Floats:
        chances, left = softmax(model(None).astype(np.float64), 1), self.sigma / QUERIES**0.5
        mean = chances + rng.normal(0, left, chances.shape)
        # What lies within the noise of 0 is taken to be about as large as the noise.
        return np.asarray(np.log((mean + np.hypot(mean, left)) / 2 + TINY))


class Temperature(OutputDefense):
    name = "temperature"
    summary = "Divides the logits by T. The attacker multiplies them back"
    t: float = Field(ge=0.01, le=1e4)

    def restored(self, model: Model, rng: np.random.Generator) -> Floats:
        served = softmax(model(None).astype(np.float64) / self.t, 1)
        return np.asarray(self.t * np.log(served + np.finfo(np.float64).tiny))
