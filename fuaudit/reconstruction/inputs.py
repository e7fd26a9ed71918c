"""Recovering records from the inputs of the first dense layer."""

import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from fuaudit.reconstruction.layer import FirstLayer

SMOOTHING, STEPS = 0.3, 200


def variation(images: Tensor) -> Tensor:
    """Total variation: the mean step between neighbouring pixels. 0 for anything but images."""
    steps = (images.diff(dim=d).abs().mean() for d in (2, 3) if images.ndim == 4)
    return sum(steps, images.new_zeros(()))


def as_inputs(first: FirstLayer, features: Tensor, shadow: Tensor) -> Tensor:
    shape = (len(features), *first.sample.shape[1:])
    if not len(features):
        return first.sample[:0]
    if not first.sample.is_floating_point():
        (table,) = (m.weight for m in first.earlier.values() if isinstance(m, nn.Embedding))
        vectors = features.reshape(-1, table.shape[1]).nan_to_num(0, 0, 0)
        # A real record's vectors are rows of the table, so an approximate search finds them.
        words = KDTree(table.cpu().numpy()).query(vectors.cpu().numpy(), eps=3)[1]
        return torch.as_tensor(words, device=table.device).view(shape)
    probe = torch.linspace(-1, 1, first.sample.numel()).to(features).view(first.sample.shape)
    if first.features(probe).equal(probe.flatten(1)):
        return features.view(shape)
    return _inverted(first, features, shadow)


@torch.enable_grad()
def _inverted(first: FirstLayer, features: Tensor, shadow: Tensor) -> Tensor:
    """Gradient descent through the earlier layers. A smoothness penalty fills in what pooling
    lost, and fades so that the fit can become exact."""
    low, high = map(float, shadow.aminmax())
    x = shadow.mean(0).to(features).expand(len(features), *shadow.shape[1:]).clone()
    with torch.no_grad():
        scale = (first.features(x) - features).square().mean(1, keepdim=True) + 1e-30
    optimizer = torch.optim.Adam([x.requires_grad_()], betas=(0.8, 0.9))
    for step in range(STEPS):
        left = 1 - step / STEPS
        optimizer.param_groups[0]["lr"] = 0.1 * (high - low) * min(1, 1e-4 ** (1 - 1.6 * left))
        misfit = ((first.features(x) - features).square() / scale).mean()
        loss = misfit + SMOOTHING * left**8 * variation(x) / (high - low)
        (x.grad,) = torch.autograd.grad(loss, x)
        x.grad *= x.numel()
        optimizer.step()
        x.data.clamp_(low, high)
    return x.detach()
