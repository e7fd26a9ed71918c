"""Redistillation, fuaudit's own method for a client that has only its own data.

Any edit of the old weights points at the records that it was made from. So the client trains a new
model instead, on the old one's answers about blends of records that were never trained on.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fuaudit.data.records import Records
from fuaudit.engine.engine import Engine
from fuaudit.engine.task import Program, Recipe, Task, at_once
from fuaudit.federated.fedavg import Federation
from fuaudit.models.state import State
from fuaudit.schema import Rate
from fuaudit.seeds import derive
from fuaudit.unlearners.base import Uploaded
from fuaudit.unlearners.blocks import distilling
from fuaudit.unlearners.deletion import Deletion, Need

MOST_VALUES = 1 << 26
BATCH = 64


class Redistill(Uploaded):
    name = "redistill"
    summary = "Trains a new model on the old one's answers about the client's unseen records"
    strength = "shrinkage"
    needs = frozenset({Need.BEFORE, Need.LOCAL, Need.SPARE, Need.RETAINED})

    blends: PositiveInt = 10_000
    reach: float = Field(default=1, ge=0, le=1)
    """How far blends stray from real records. Further copies more of the old model."""
    temperature: PositiveFloat = 2
    distill_epochs: PositiveInt = 4
    shrinkage: float = Field(default=1e-4, ge=0, le=1)
    """Weight decay, which drops the fine detail in which single records live."""
    lr: Rate = 0.002
    heal_rounds: NonNegativeInt = 0

    def edit(self, deletion: Deletion) -> Program[State]:
        engine, seed = deletion.engine, derive(deletion.seed, "redistill")
        rows = np.concatenate(
            [part(own) for own in deletion.holders for part in (deletion.spare, deletion.local)]
        )
        x = self.blended(engine.records.x[rows], torch.Generator().manual_seed(seed))
        pupil, every = engine.on(Records(x, engine.records.y.new_zeros(len(x)))), np.arange(len(x))
        loss = distilling(pupil, deletion.before, every, self.temperature)
        task = Task(
            engine.initial(seed),
            every,
            Recipe(
                "adam",
                self.lr,
                weight_decay=self.shrinkage,
                epochs=self.distill_epochs,
                batch_size=BATCH,
            ),
            seed,
            loss,
        )
        settling = replace(task.recipe, lr=self.lr / 5, epochs=1)
        return at_once(
            pupil.train(
                [replace(task, start=pupil.train([task])[0], recipe=settling, seed=seed + 1)]
            )[0]
        )

    def blended(self, x: Tensor, rng: torch.Generator) -> Tensor:
        count = min(self.blends, math.ceil(MOST_VALUES / x[0].numel()))
        first, second = (x[torch.randint(len(x), (count,), generator=rng)] for _ in range(2))
        share = self.reach / 2 * torch.rand(count, *[1] * (x.ndim - 1), generator=rng).to(x.device)
        if x.ndim != 4:
            return torch.where(
                torch.rand(first.shape, generator=rng).to(x.device) < share, second, first
            )
        # Images are mixed, and turned, stretched and moved a little.
        warps = torch.eye(2, 3) + 0.12 * self.reach * torch.randn(
            count, 2, 3, generator=rng
        ) * torch.tensor([1, 1, 0.5])
        grid = nn.functional.affine_grid(warps.to(x), list(first.shape), align_corners=False)
        return nn.functional.grid_sample(first, grid, "bilinear", "border", False).lerp_(
            second, share
        )

    def obstacle(self, engine: Engine, federation: Federation) -> str | None:
        return None if federation.spare else "needs records that its client held back, as in a run"
