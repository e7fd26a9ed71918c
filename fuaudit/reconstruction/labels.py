"""Which labels a batch had, from the last layer's bias (after Zhao et al. 2020)."""

import torch
from torch import Tensor, nn

from fuaudit.reconstruction.layer import NotApplicable, layers_in_order
from fuaudit.reconstruction.update import Update


def infer_labels(module: nn.Module, update: Update, shadow: Tensor, count: int | None) -> Tensor:
    """The bias's gradient is the mean of the predictions minus the one-hot labels.

    Without a `count`, or the update's scale, only the classes that are present can be named.
    """
    name = f"{list(layers_in_order(module, shadow[:1]))[-1]}.bias".lstrip(".")
    if name not in update.change:
        raise NotApplicable("Its last layer has no bias to read the labels from.")
    slope = update.change[name].float()
    slope = torch.cat([-slope, slope]) if len(slope) == 1 else slope
    present = (slope < 0.02 * slope.min()).nonzero()[:, 0]
    if not count or not len(present):
        return present
    shares = (-slope).clamp_min(0)
    if not update.end and count > 1:
        with torch.no_grad():
            shares = (module(shadow[:500]).softmax(1).mean(0) - slope).clamp_min(0)
    # Round by largest remainder, so that the counts add up.
    exact = count * shares / shares.sum()
    counts = exact.floor().long()
    counts[(exact - counts).topk(count - int(counts.sum()))[1]] += 1
    return torch.repeat_interleave(counts)
