"""Distributed Stein variational gradient descent (Kassab and Simeone 2022).

The posterior and each client's factor are kernel density estimates over a few particles.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fuaudit.arrays import Rows
from fuaudit.data.partitions import Split
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.simulation.families.base import Layout, Stage
from fuaudit.simulation.families.posteriors import Posterior, logits_under
from fuaudit.simulation.federated.fedavg import Federation

BANDWIDTH = 0.55
START_SCALE = 0.05
Pull = Callable[[Tensor], Tensor]
"""The gradient of a log density at each particle."""


class Count(Options):
    particles: int = Field(default=6, ge=2, le=200)


def towards(centres: Tensor) -> Pull:
    """The pull of the kernel density estimate over `centres`."""
    flat = centres.flatten(1)

    def pull(particles: Tensor) -> Tensor:
        nearness = (-_squared_gaps(particles.flatten(1), flat) / (2 * BANDWIDTH**2)).softmax(1)
        return ((nearness @ flat).view_as(particles) - particles) / BANDWIDTH**2

    return pull


def _squared_gaps(some: Tensor, others: Tensor) -> Tensor:
    return (some[:, None] - others).square().sum(2)


def stein_steps(particles: Tensor, pull: Pull, steps: int, lr: float) -> Tensor:
    """With an RBF kernel of the median bandwidth, and AdaGrad."""
    squares = torch.zeros_like(particles)
    for _ in range(steps):
        flat = particles.flatten(1)
        gaps = _squared_gaps(flat, flat)
        width = gaps.median() / math.log(len(flat) + 1) + 1e-12
        kernel = (-gaps / width).exp()
        repulsion = 2 / width * (kernel.sum(1, keepdim=True) * flat - kernel @ flat)
        move = ((kernel @ pull(particles).flatten(1) + repulsion) / len(flat)).view_as(particles)
        squares.addcmul_(move, move)
        # One scale for each particle, or a weight that no record touches would move as far as any.
        particles = particles + lr * move / (squares.mean((1, 2), keepdim=True).sqrt() + 1e-9)
    return particles


class Particles(Posterior[Count]):
    """Each round visits every client in turn, for `epochs` steps."""

    family = "particles"
    summary = "Bayesian softmax regression, with a posterior of a few particles"
    settings = Count
    training: ClassVar[dict[str, Any]] = {"rounds": 1, "epochs": 100, "lr": 0.02}

    def usual_request(self, split: Split) -> str:
        """The client that is visited last, which leaves the clearest trace."""
        return split.request_for(max(split.clients()))

    @property
    def layout(self) -> Layout:
        return {"particles": (torch.float32, (self.options.particles, *self.shape))}

    def draws(self, state: State) -> Tensor:
        return state["particles"]

    def at_random(self, rng: torch.Generator) -> Tensor:
        return START_SCALE * torch.randn(self.options.particles, *self.shape, generator=rng)

    def fit(self, plan: Federation) -> Iterator[Stage]:
        particles, local = self.at_random(plan.torch_generator("start")), dict[int, Tensor]()
        steps, lr = int(plan.recipe.epochs), plan.recipe.lr
        for number in range(plan.rounds):
            for client, rows in plan.clients.items():
                old, factor = particles, local.get(client)
                particles = self.visited(old, factor, rows, -1, steps, lr)
                if number + 1 < plan.rounds:
                    local[client] = self.new_factor(old, particles, factor, steps, lr)
        yield Stage({"particles": particles}, {})

    def visited(
        self, particles: Tensor, factor: Tensor | None, rows: Rows, sign: int, steps: int, lr: float
    ) -> Tensor:
        """The particles, moved towards posterior / factor * exp(`sign` * loss on `rows`)."""
        x, truth = self.with_ones(rows), nn.functional.one_hot(self.records.y[rows], self.classes)
        posterior, of_factor = towards(particles), _of_factor(factor)

        def pull(now: Tensor) -> Tensor:
            errors = logits_under(x, now).softmax(2) - truth[:, None]
            loss = (x.T @ errors.flatten(1)).unflatten(1, errors.shape[1:]).transpose(0, 1)
            return torch.add(posterior(now) - of_factor(now), loss, alpha=sign)

        return stein_steps(particles, pull, steps, lr)

    def new_factor(
        self, old: Tensor, new: Tensor, factor: Tensor | None, steps: int, lr: float
    ) -> Tensor:
        """The factor's particles, moved towards new posterior / old posterior * factor."""
        gained, lost, kept = towards(new), towards(old), _of_factor(factor)
        start = new if factor is None else factor
        return stein_steps(start, lambda now: gained(now) - lost(now) + kept(now), steps, lr)


def _of_factor(factor: Tensor | None) -> Pull:
    """Before a client's first visit, its factor is flat."""
    return torch.zeros_like if factor is None else towards(factor)
