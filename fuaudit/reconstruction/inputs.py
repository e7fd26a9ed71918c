"""From what the first dense layer was fed, back to the records."""

import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from fuaudit.reconstruction.layer import FirstLayer

SMOOTHING, STEPS = 0.3, 200


def variation(images: Tensor) -> Tensor:
    """The mean step between neighbouring pixels. 0 for anything but images."""
    return sum(
        (images.diff(dim=d).abs().mean() for d in (2, 3) if images.ndim == 4), images.new_zeros(())
    )


def as_inputs(first: FirstLayer, features: Tensor, shadow: Tensor) -> Tensor:
    shape = (len(features), *first.sample.shape[1:])
    if not len(features):
        return first.sample[:0]
    if not first.sample.is_floating_point():
        (table,) = (own.weight for own in first.earlier.values() if isinstance(own, nn.Embedding))
        tree, places = (
            KDTree(table.cpu().numpy()),
            features.reshape(-1, table.shape[1]).nan_to_num(0, 0, 0),
        )
        # A record lies on the table, so a rough search loses only the mixtures' nearest words.
        return torch.as_tensor(
            tree.query(places.cpu().numpy(), eps=3)[1], device=table.device
        ).view(shape)
    probe = torch.linspace(-1, 1, first.sample.numel()).to(features).view(first.sample.shape)
    if first.features(probe).equal(probe.flatten(1)):
        return features.view(shape)
    return _inverted(first, features, shadow)


@torch.enable_grad()
def _inverted(first: FirstLayer, features: Tensor, shadow: Tensor) -> Tensor:
    """Smoothness fills in what pooling lost, and fades so that the fit can become exact."""
    low, high = (float(own) for own in shadow.aminmax())
    x = shadow.mean(0).to(features).expand(len(features), *shadow.shape[1:]).clone()
    with torch.no_grad():
        scale = (first.features(x) - features).square().mean(1, keepdim=True) + 1e-30
    optimizer = torch.optim.Adam([x.requires_grad_()], betas=(0.8, 0.9))
    for step in range(STEPS):
        left = 1 - step / STEPS
        optimizer.param_groups[0]["lr"] = 0.1 * (high - low) * min(1, 1e-4 ** (1 - 1.6 * left))
        misfit = ((first.features(x) - features).square() / scale).mean()
        (x.grad,) = torch.autograd.grad(
            misfit + SMOOTHING * left**8 * variation(x) / (high - low), x
        )
        x.grad *= x.numel()
        optimizer.step()
        x.data.clamp_(low, high)
    return x.detach()
