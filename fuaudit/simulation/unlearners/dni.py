"""Diffusive noise injection (Usmani et al. 2026).

The client learns the noise that most raises its records' loss, and trains on ever noisier copies.
The source gives those no label. The true one would be adversarial training, so they get the
likeliest wrong one.
"""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call

from fuaudit.data.records import Records
from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Program, Task, at_once
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.base import Averaged
from fuaudit.simulation.unlearners.blocks import like_training
from fuaudit.simulation.unlearners.deletion import Deletion, Need

NOISE_BATCH = 256


class Dni(Averaged):
    name = "dni"
    summary = "Trains on copies of the records under learnt noise, then runs recovery training"
    actor = "target, then all clients"
    strength = "rate"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.LOCAL, Need.RETAINED})

    penalty: NonNegativeFloat = 1
    noise_steps: PositiveInt = 40
    levels: PositiveInt = 5
    local_epochs: PositiveInt = 1
    rate: Rate = 0.3

    def edit_by(self, deletion: Deletion, holder: int) -> Program[State]:
        engine, before = deletion.engine, deletion.before
        seed = derive(deletion.seed, "dni", holder)
        forget, kept = deletion.forgotten[holder], deletion.local(holder)
        x, y = engine.records.x[forget], engine.records.y[forget]
        noise = self.learnt_noise(engine, before, x, y, seed)
        copies = torch.cat([x + (level + 1) / self.levels * noise for level in range(self.levels)])
        truth, every = y.repeat(self.levels), np.arange(len(copies))
        logits = torch.from_numpy(engine.on(Records(copies, truth)).logits(before, every)).to(x)
        wrong = logits.scatter(1, truth[:, None], -torch.inf).argmax(1)

        inputs = torch.cat([copies, engine.records.x[kept]])
        mixed = Records(inputs, torch.cat([wrong, engine.records.y[kept]]))
        recipe = like_training(deletion, self.rate, self.local_epochs)
        task = Task(before, np.arange(len(mixed)), recipe, seed)
        return at_once(engine.on(mixed).train([task])[0])

    @torch.enable_grad()
    def learnt_noise(self, engine: Engine, model: State, x: Tensor, y: Tensor, seed: int) -> Tensor:
        """For each record, the noise of its class."""
        classes = y.unique(return_inverse=True)[1]
        noise = x.new_zeros(int(classes.max()) + 1, *x.shape[1:]).requires_grad_()
        optimizer, rng = torch.optim.Adam([noise], lr=0.1), generator(seed, "noise")
        for _ in range(self.noise_steps):
            batch = rng.permutation(len(x))[:NOISE_BATCH]
            added_noise = noise.index_select(0, classes[batch])
            noisy = x[batch] + added_noise
            logits = functional_call(engine.module.eval(), model, (noisy,), tie_weights=False)
            size = added_noise.flatten(1).square().sum(1).mean()
            optimizer.zero_grad()
            (self.penalty * size - nn.functional.cross_entropy(logits, y[batch])).backward()
            optimizer.step()
        return noise.detach()[classes]

    def obstacle(self, engine: Engine, federation: Federation) -> str | None:
        return None if engine.records.x.is_floating_point() else "cannot add noise to words"
