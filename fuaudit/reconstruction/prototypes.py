"""Model inversion (Fredrikson et al. 2015): what a model takes a class to look like.

A prototype is nobody's record, and is never scored as one.
"""

import torch
from torch import Tensor, nn

from fuaudit.reconstruction.inputs import variation

STEPS, RATE, SMOOTHING, SHRINKING = 150, 0.03, 30, 60


@torch.enable_grad()
def prototypes(module: nn.Module, classes: Tensor, shadow: Tensor) -> Tensor:
    low, high = map(float, shadow.aminmax())
    mean, span = shadow.mean(0), high - low
    x = mean.expand(len(classes), *mean.shape).clone().requires_grad_()
    optimizer = torch.optim.Adam([x], RATE * span)
    for _ in range(STEPS):
        logits = module(x)
        lead = logits.gather(1, classes[:, None]).mean() - logits.mean()
        prior = SMOOTHING * variation(x) / span + SHRINKING * (x - mean).square().mean() / span**2
        (x.grad,) = torch.autograd.grad(prior - lead, x)
        optimizer.step()
        x.data.clamp_(low, high)
    return x.detach()
