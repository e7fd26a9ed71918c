"""From what the first dense layer was fed, back to the records."""

import torch
from torch import Tensor, nn

from fuaudit.reconstruction.layer import FirstLayer

SMOOTHING, ITERATIONS = 0.02, 60


def variation(images: Tensor) -> Tensor:
    """The mean step between neighbouring pixels. 0 for anything but images."""
    return sum(
        (images.diff(dim=d).abs().mean() for d in (2, 3) if images.ndim == 4), images.new_zeros(())
    )


def as_inputs(first: FirstLayer, features: Tensor) -> Tensor:
    shape = (len(features), *first.sample.shape[1:])
    if not len(features):
        return first.sample[:0]
    if not first.sample.is_floating_point():
        (table,) = (own.weight for own in first.earlier.values() if isinstance(own, nn.Embedding))
        places = features.float().reshape(-1, table.shape[1]).split(4096)
        return torch.cat([torch.cdist(own, table.float()).argmin(1) for own in places]).view(shape)
    probe = torch.linspace(-1, 1, first.sample.numel()).to(features).view(first.sample.shape)
    if first.features(probe).equal(probe.flatten(1)):
        return features.view(shape)
    return _inverted(first, features, shape)


@torch.enable_grad()
def _inverted(first: FirstLayer, features: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Smoothness first fills in what pooling lost, and is then dropped so that the fit is exact."""
    x = features.new_full(shape, 0.3).requires_grad_()
    for smoothing in (SMOOTHING, 0):
        optimizer = torch.optim.LBFGS(
            [x], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
        )

        def loss(smoothing: float = smoothing) -> Tensor:
            x.grad = None
            total = (first.features(x) - features).square().sum()
            total = total + smoothing * sum(
                x.diff(dim=d).square().sum() for d in (2, 3) if x.ndim == 4
            )
            total.backward()
            return total

        optimizer.step(loss)
    return x.detach()
