"""Forget-SVGD (Gong et al. 2022): Stein steps towards the posterior with the forgotten records'
likelihood divided out. That target can be unbounded, so the steps are few."""

import torch
from pydantic import PositiveInt

from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.seeds import derive
from fuaudit.simulation.families.particles import Particles
from fuaudit.simulation.unlearners.base import ForFamily
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class ForgetSvgd(ForFamily[Particles]):
    name = "forget-svgd"
    summary = "Moves a posterior's particles up the forgotten records' loss"
    actor = "target"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN})
    family = Particles.family

    rounds: PositiveInt = 2
    steps: PositiveInt = 5
    lr: Rate = 0.0015

    def can_follow(self, earlier: str) -> bool:
        return True

    def apply(self, posterior: Particles, deletion: Deletion) -> State:
        particles = deletion.before["particles"]
        factors = {}
        for holder in deletion.holders:
            rng = torch.Generator().manual_seed(derive(deletion.seed, holder))
            factors[holder] = posterior.at_random(rng)
        for _ in range(self.rounds):
            for holder, rows in deletion.forgotten.items():
                old, pace = particles, (self.steps, self.lr)
                particles = posterior.visited(old, factors[holder], rows, 1, *pace)
                factors[holder] = posterior.new_factor(old, particles, factors[holder], *pace)
                deletion.tally.count_round({"particles": particles}, 1)
        return {"particles": particles}
