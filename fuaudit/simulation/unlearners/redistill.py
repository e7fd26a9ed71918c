"""Redistillation, fuaudit's own method for a client that has only its own data.

Any edit of the old weights points at the records that it was made from. So the client trains a new
model instead, on blends of records that were never trained on, under their own labels and the old
model's predictions.
"""

import math

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fuaudit.arrays import Rows
from fuaudit.data.records import Records
from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.seeds import derive
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Program, Recipe, Task, at_once
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.base import Uploaded
from fuaudit.simulation.unlearners.blocks import distilling
from fuaudit.simulation.unlearners.deletion import Deletion, Need

MOST_VALUES = 1 << 26
BATCH = 64


class Redistill(Uploaded):
    name = "redistill"
    summary = "Trains a new model on the old one's predictions for the client's unseen records"
    strength = "own_labels"
    needs = frozenset({Need.BEFORE, Need.LOCAL, Need.SPARE, Need.RETAINED})

    blends: PositiveInt = 10_000
    reach: float = Field(default=1, ge=0, le=1)
    """How far blends stray from real records. Higher values copy more of the old model."""
    temperature: PositiveFloat = 1
    distill_epochs: PositiveInt = 4
    own_labels: float = Field(default=0.5, ge=0, le=1)
    """How much the records' true labels count against the old model's predictions, through which
    some of the forgotten records' effect would pass."""
    lr: Rate = 0.002
    heal_rounds: NonNegativeInt = 0

    def edit(self, deletion: Deletion) -> Program[State]:
        parts = (deletion.spare, deletion.local)
        rows = np.concatenate([part(holder) for holder in deletion.holders for part in parts])
        seed = derive(deletion.seed, "redistill")
        return at_once(self.pupil(deletion.engine, rows, seed, deletion.before))

    def pupil(self, engine: Engine, rows: Rows, seed: int, teacher: State | None = None) -> State:
        """Without a teacher, it learns from the labels alone."""
        rng = torch.Generator().manual_seed(seed)
        count = min(self.blends, math.ceil(MOST_VALUES / engine.records.x[0].numel()))
        first = rows[torch.randint(len(rows), (count,), generator=rng).numpy()]
        second = rows[torch.randint(len(rows), (count,), generator=rng).numpy()]
        x = self.blended(engine.records.x[first], engine.records.x[second], rng)
        pupil, every = engine.on(Records(x, engine.records.y[first])), np.arange(count)
        taught = distilling(pupil, teacher, every, self.temperature) if teacher else None

        def loss(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
            plain = nn.functional.cross_entropy(logits, labels, reduction="none")
            return taught(logits, labels, rows).lerp(plain, self.own_labels) if taught else plain

        model = engine.initial(seed)
        for lr, epochs in ((self.lr, self.distill_epochs), (self.lr / 5, 1)):
            recipe = Recipe("adam", lr, epochs=epochs, batch_size=BATCH)
            (model,) = pupil.train([Task(model, every, recipe, derive(seed, epochs), loss)])
        return model

    def harder(self, factor: float) -> Uploaded:
        return self.under({"own_labels": max(0, 1 - (1 - self.own_labels) / factor)})

    def blended(self, first: Tensor, second: Tensor, rng: torch.Generator) -> Tensor:
        """Random mixtures of pairs of records. Each is mostly its record from `first`."""
        count, device = len(first), first.device
        drawn = torch.rand(count, *[1] * (first.ndim - 1), generator=rng)
        share = self.reach / 2 * drawn.to(device)
        if first.ndim != 4:
            is_swapped = torch.rand(first.shape, generator=rng).to(device) < share
            return torch.where(is_swapped, second, first)
        # Images are mixed, and turned, stretched and moved a little.
        jitter = 0.12 * self.reach * torch.randn(count, 2, 3, generator=rng)
        warps = torch.eye(2, 3) + jitter * torch.tensor([1, 1, 0.5])
        grid = nn.functional.affine_grid(warps.to(first), list(first.shape), align_corners=False)
        warped = nn.functional.grid_sample(first, grid, "bilinear", "border", False)
        return warped.lerp_(second, share)

    def obstacle(self, engine: Engine, federation: Federation) -> str | None:
        return None if federation.spare else "needs records that its client held back, as in a run"
