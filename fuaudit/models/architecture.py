"""A network's shape and forward pass, apart from any weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from fuaudit.models.state import State


@dataclass(frozen=True)
class Architecture:
    name: str
    build: Callable[[], nn.Module]

    def seeded(self, seed: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.build()

    def initial(self, seed: int) -> State:
        return dict(self.seeded(seed).state_dict())

    @cached_property
    def template(self) -> nn.Module:
        """An instance to read names, shapes and layer types from. Never trained."""
        return self.seeded(0)

    @cached_property
    def parameter_names(self) -> frozenset[str]:
        return frozenset(dict(self.template.named_parameters(remove_duplicate=False)))
