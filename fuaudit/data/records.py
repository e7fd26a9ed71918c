"""Records as a model is fed them."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Records:
    x: Tensor
    y: Tensor

    def __len__(self) -> int:
        return len(self.y)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.x.shape[1:])
