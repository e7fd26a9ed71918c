"""SGD, Adam and AdamW as `torch.optim` defines them, on the models of a stack that still train."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from fuaudit.simulation.engine.stacks import Gradient, Product, written_out
from fuaudit.simulation.engine.task import Recipe


class Optimizer:
    def __init__(self, recipe: Recipe, parameters: Sequence[Tensor]) -> None:
        self.recipe, self.parameters = recipe, parameters
        moments = 2 if recipe.optimizer != "sgd" else 1 if recipe.momentum else 0
        self.moments = [[torch.zeros_like(p) for p in parameters] for _ in range(moments)]
        self.steps = [torch.zeros((), device=p.device) for p in parameters] if moments == 2 else []

    def step(self, gradients: Sequence[Gradient], models: int) -> None:
        parameters = [parameter[:models] for parameter in self.parameters]
        moments = [[tensor[:models] for tensor in moment] for moment in self.moments]
        if self.recipe.optimizer == "sgd":
            for tensors in zip(parameters, gradients, *moments, strict=True):
                self._sgd(*tensors)
        else:
            self._adam(parameters, gradients, *moments)

    def _sgd(self, parameter: Tensor, gradient: Gradient, velocity: Tensor | None = None) -> None:
        lr, decay = self.recipe.lr, self.recipe.weight_decay
        if velocity is None:
            _accumulate(parameter, 1 - lr * decay, gradient, -lr)
            return
        _accumulate(velocity, self.recipe.momentum, gradient, 1)
        if decay:
            velocity.add_(parameter, alpha=decay)
        parameter.add_(velocity, alpha=-lr)

    def _adam(
        self,
        parameters: list[Tensor],
        gradients: Sequence[Gradient],
        means: list[Tensor],
        squares: list[Tensor],
    ) -> None:
        # The fused kernel walks raw memory, so a gradient must be laid out like its parameter.
        dense = [
            g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
            for p, g in zip(parameters, map(written_out, gradients), strict=True)
        ]
        adam(
            parameters,
            dense,
            means,
            squares,
            [],
            self.steps,
            fused=True,
            decoupled_weight_decay=self.recipe.optimizer == "adamw",
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.recipe.lr,
            weight_decay=self.recipe.weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _accumulate(target: Tensor, keep: float, gradient: Gradient, scale: float) -> None:
    if isinstance(gradient, Product):
        target.baddbmm_(*gradient, beta=keep, alpha=scale)
    else:
        (target if keep == 1 else target.mul_(keep)).add_(gradient, alpha=scale)
