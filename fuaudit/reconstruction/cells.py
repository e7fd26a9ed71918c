"""The first layer's update as cells, each the sum of the few records that fall in it."""

import torch
from torch import Tensor, nn

from fuaudit.reconstruction.layer import FirstLayer
from fuaudit.reconstruction.update import Update

SKETCH = 24


def sketched(vectors: Tensor) -> Tensor:
    """A random projection of each row, so that rows can be compared cheaply."""
    rng = torch.Generator().manual_seed(0)
    return vectors @ torch.randn(vectors.shape[1], SKETCH, generator=rng).to(vectors)


def distances(first: Tensor, second: Tensor) -> Tensor:
    """Approximate distances between all pairs of rows, relative to the row from `first`."""
    sketch = sketched(first)
    return torch.cdist(sketch, sketched(second)).div(sketch.norm(dim=1, keepdim=True))


def distinct(vectors: Tensor, tolerance: float) -> Tensor:
    """A mask of the rows that do not repeat an earlier row."""
    return ~(distances(vectors, vectors) < tolerance).tril(-1).any(1)


class Cells:
    """A cell is one unit's row of the update. Where units share their weights (bins), it is that
    row minus the next unit's, which leaves only the records between their two biases."""

    def __init__(self, first: FirstLayer, update: Update) -> None:
        self.first = first
        weights, biases = first.matrix[:, :-1], first.matrix[:, -1]
        groups = sketched(weights)[:, :2].float().unique(dim=0, return_inverse=True)[1]
        order = biases.argsort(descending=True, stable=True)
        order = order[groups[order].argsort(stable=True)]
        self.next = torch.full_like(order, len(order))
        follows = groups[order[1:]] == groups[order[:-1]]
        self.next[order[:-1][follows]] = order[1:][follows]
        self.are_bins = bool(follows.float().mean() > 0.5) if len(follows) else False

        rows = first.matrix_of(update.change)
        self.sums = self.of(rows.T).T.contiguous()
        self.noise = update.rounding(first.names)

    def of(self, by_unit: Tensor) -> Tensor:
        """From `[records, units]` to `[records, cells]`."""
        return by_unit - nn.functional.pad(by_unit, (0, 1))[:, self.next]

    def holding(self, outputs: Tensor) -> Tensor:
        """Which cells each record falls in, as `[records, cells]`."""
        return self.of((outputs > 0).to(outputs)) > 0

    def readings(self, sums: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
        """The cells of `among` that are not empty, and the record that each would be if it held
        just one, with a 1 appended. The clearest come first."""
        sizes = sums[:, -1].abs()
        cells = (among & (sizes > 30 * self.noise)).nonzero()[:, 0]
        cells = cells[sizes[cells].argsort(descending=True)]
        return cells, sums[cells] / sums[cells, -1:]
