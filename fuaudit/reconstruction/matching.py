"""Gradient matching: optimise dummy records until their gradient equals the update. It gives
likenesses, not copies, and is the fallback where the first dense layer cannot be used."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fuaudit import progress
from fuaudit.reconstruction.inputs import variation
from fuaudit.reconstruction.update import Update

CONVINCING = 0.02
"""Records are claimed if at most this share of the initial mismatch is left. A high cosine alone
shows little, since any records with the right labels reach one."""


@dataclass(frozen=True)
class Matcher:
    by_cosine: bool
    rate: float = 1
    smoothing: float = 0
    decay: float = 0
    steps: int = 600


MATCHERS = {
    # Zhu et al. 2019: the squared distance, by L-BFGS.
    "dlg": Matcher(by_cosine=False, steps=300),
    # Geiping et al. 2020: the cosine and total variation, by signed Adam, within the pixels' range.
    "inverting-gradients": Matcher(True, rate=0.1, smoothing=0.02),
    # Hu et al. 2024: the same against the difference of two models, by signed AdamW.
    "unlearning-inversion": Matcher(True, rate=0.04, smoothing=0.01, decay=0.01),
}


@torch.enable_grad()
def match(
    matcher: Matcher, module: nn.Module, update: Update, labels: Tensor, shadow: Tensor, seed: int
) -> tuple[Tensor, float]:
    """The records, and the share of the initial mismatch that is left. `shadow` sets the range."""
    named = {k: p for k, p in module.named_parameters() if p.requires_grad and k in update.change}
    target = torch.cat([update.change[name].float().flatten() for name in named])
    weights = [*named.values()]
    low, high = map(float, shadow.aminmax())
    rng = torch.Generator().manual_seed(seed)
    drawn = torch.randn(len(labels), *shadow.shape[1:], generator=rng)
    x = (shadow.mean(0) + 0.1 * (high - low) * drawn.to(shadow)).clamp(low, high).requires_grad_()

    def gradient() -> Tensor:
        loss = nn.functional.cross_entropy(module(x), labels)
        parts = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def cosine() -> Tensor:
        return torch.cosine_similarity(gradient(), target, dim=0, eps=1e-30)

    def distance() -> Tensor:
        total = (gradient() - target).square().sum() / target.square().sum()
        (x.grad,) = torch.autograd.grad(total, x)
        return total

    first = 1 - float(cosine().detach())
    if matcher.by_cosine:
        optimizer = torch.optim.AdamW([x], matcher.rate * (high - low), weight_decay=matcher.decay)
        drops = [matcher.steps * eighths // 8 for eighths in (3, 5, 7)]
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, drops, 0.1)
        for _ in range(matcher.steps):
            loss = matcher.smoothing * variation(x) / (high - low) - cosine() / max(first, 1e-9)
            x.grad = torch.autograd.grad(loss, x)[0].sign()
            optimizer.step()
            schedule.step()
            x.data.clamp_(low, high)
            progress.advance(1)
    else:
        torch.optim.LBFGS(
            [x], max_iter=matcher.steps, line_search_fn="strong_wolfe", tolerance_change=1e-12
        ).step(distance)
    return x.detach(), (1 - float(cosine().detach())) / max(first, 1e-9)
