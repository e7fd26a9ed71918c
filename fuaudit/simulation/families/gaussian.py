"""Gossip-driven variational inference (Gong, Simeone and Kang 2021).

The posterior is a diagonal Gaussian, held as its natural parameters `[2, ...]`: the precision
times the mean, and the precision. It is the prior's plus one factor for each client.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from scipy.optimize import minimize
from torch import Tensor, nn

from fuaudit.arrays import Floats, Rows
from fuaudit.data.partitions import Split
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.seeds import generator
from fuaudit.simulation.families.base import Layout, Stage
from fuaudit.simulation.families.posteriors import Posterior
from fuaudit.simulation.federated.fedavg import Federation

DRAWS, TRAINING_DRAWS = 32, 4
ExpectedLoss = Callable[[Tensor, Tensor], Tensor]
"""A client's summed loss, in expectation under a mean and a variance."""


class Network(Options):
    graph: Literal["ring", "star", "complete"] = "complete"
    prior_variance: float = Field(default=0.1, gt=0, le=1e6)


def walk(count: int, graph: str, rng: np.random.Generator) -> Iterator[int]:
    """Metropolis-Hastings, so that every client is visited as often, however many its links."""

    def neighbours(at: int) -> Sequence[int]:
        if graph == "ring":
            return sorted({(at - 1) % count, (at + 1) % count})
        if graph == "star" and at:
            return [0]
        return [other for other in range(count) if other != at] or [at]

    at = int(rng.integers(count))
    while True:
        yield at
        proposed = int(rng.choice(neighbours(at)))
        if rng.random() < len(neighbours(at)) / len(neighbours(proposed)):
            at = proposed


def refitted(posterior: Tensor, factor: Tensor, loss: ExpectedLoss, steps: int) -> Tensor:
    """A client's new factor, which minimises its expected loss plus the divergence from the
    cavity. Its precision stays positive, so any cavity's does."""
    cavity = posterior - factor
    cavity_mean, start_mean = cavity[0] / cavity[1], posterior[0] / posterior[1]

    def moments(point: Tensor) -> tuple[Tensor, Tensor]:
        # In units of the cavity's deviation, which conditions the problem.
        return start_mean + point[0] / cavity[1].sqrt(), cavity[1] * (1 + point[1].square())

    def objective(flat: Floats) -> tuple[float, Floats]:
        point = torch.tensor(flat, dtype=posterior.dtype).view_as(posterior).requires_grad_()
        mean, precision = moments(point)
        ratio = cavity[1] / precision
        divergence = (ratio - ratio.log() - 1 + cavity[1] * (mean - cavity_mean) ** 2).sum() / 2
        total = loss(mean, 1 / precision) + divergence
        return total.item(), torch.autograd.grad(total, point)[0].double().flatten().numpy()

    start = torch.stack([0 * start_mean, (factor[1] / cavity[1]).clamp_min(0.01).sqrt()])
    options: Any = {"maxiter": steps, "maxcor": 5}
    guess = start.flatten().numpy()
    found = minimize(objective, guess, jac=True, method="L-BFGS-B", options=options)
    mean, precision = moments(torch.tensor(found.x, dtype=posterior.dtype).view_as(posterior))
    return torch.stack([precision * mean, precision]) - cavity


class Gaussian(Posterior[Network]):
    """A round is as many visits as there are clients, and `epochs` are the steps of a visit."""

    family = "gaussian"
    summary = "Bayesian softmax regression, with a variational posterior passed between clients"
    settings = Network
    training: ClassVar[dict[str, Any]] = {"rounds": 3, "epochs": 20}

    def usual_request(self, split: Split) -> str:
        return split.request_for(min(split.clients()))

    @property
    def layout(self) -> Layout:
        return dict.fromkeys(("mean", "variance"), (torch.float32, self.shape))

    def is_sound(self, state: State) -> bool:
        return bool((state["variance"] > 0).all())

    def draws(self, state: State) -> Tensor:
        noise = torch.randn(DRAWS // 2, *self.shape, generator=torch.Generator().manual_seed(0))
        return state["mean"] + torch.cat([noise, -noise]) * state["variance"].sqrt()

    def fit(self, plan: Federation) -> Iterator[Stage]:
        clients, factors = [*plan.clients], dict[int, Tensor]()
        posterior = self.posterior_of([])
        path = walk(len(clients), self.options.graph, generator(plan.seed, "walk"))
        for visit, client in enumerate(clients[at] for at in path):
            if visit >= plan.rounds * len(clients) and len(factors) == len(clients):
                break
            old = factors.get(client, 0 * posterior)
            loss = self._expected_loss(plan.clients[client], plan.torch_generator("draws", client))
            factors[client] = refitted(posterior, old, loss, int(plan.recipe.epochs))
            posterior = posterior - old + factors[client]
        kept = {f"factor/{client}": factor for client, factor in factors.items()}
        yield Stage(moments_of(self.posterior_of([*factors.values()])), kept)

    def posterior_of(self, factors: Sequence[Tensor]) -> Tensor:
        precision = torch.full(self.shape, 1 / self.options.prior_variance)
        return sum(factors, torch.stack([0 * precision, precision]))

    def _expected_loss(self, rows: Rows, rng: torch.Generator) -> ExpectedLoss:
        """Under fixed draws of each record's logits, which are Gaussian too."""
        x, labels = self.with_ones(rows), self.records.y[rows, None].expand(-1, TRAINING_DRAWS)
        noise = torch.randn(len(rows), self.classes, TRAINING_DRAWS // 2, generator=rng)
        squares, noise = x.square(), torch.cat([noise, -noise], 2)

        def loss(mean: Tensor, variance: Tensor) -> Tensor:
            logits = (x @ mean)[..., None] + (squares @ variance).sqrt()[..., None] * noise
            return nn.functional.cross_entropy(logits, labels, reduction="sum") / TRAINING_DRAWS

        return loss


def moments_of(posterior: Tensor) -> State:
    return {"mean": posterior[0] / posterior[1], "variance": 1 / posterior[1]}
