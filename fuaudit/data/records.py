"""Records as a model is fed them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fuaudit.arrays import Array
from fuaudit.data.dataset import Dataset


@dataclass(frozen=True)
class Records:
    x: Tensor
    y: Tensor
    source: Dataset | None = None
    """The same records as the user gave them."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.x.shape[1:])

    @cached_property
    def fingerprints(self) -> Array:
        """Equal for equal records. Integer sums wrap, so their order is no matter."""
        rng = torch.Generator().manual_seed(0)
        width = self.x[0].numel() * self.x.element_size() // 4
        keys = torch.randint(1 << 62, (width,), generator=rng).to(self.x.device)
        chunks = self.x.flatten(1).split(max(1, (1 << 22) // width))
        # Adding 0 turns -0.0 into 0.0.
        sums = [(chunk.add(0).contiguous().view(torch.int32) * keys).sum(1) for chunk in chunks]
        return (torch.cat(sums) + self.y).cpu().numpy()
