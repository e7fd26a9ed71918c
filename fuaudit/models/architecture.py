"""A network's shape and forward pass, apart from any trained weights."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import torch
from torch import nn

from fuaudit.models.parametrised import is_parametrised, make_plain
from fuaudit.models.recurrent import allow_gradients_in_eval
from fuaudit.models.state import State


@dataclass(frozen=True)
class Architecture:
    name: str
    build: Callable[[], nn.Module]
    saved_names: Mapping[str, str] = field(default_factory=dict)
    """For an inferred model: each tensor's name in the checkpoint, to its name here."""
    neighbours: "Callable[[tuple[int, ...]], Iterable[Architecture]] | None" = None
    """For an inferred model: others that take the same weights, and records of a given shape."""

    def seeded(self, seed: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module = self.build()
        allow_gradients_in_eval(module)
        return module

    def initial(self, seed: int) -> State:
        return dict(self.seeded(seed).state_dict())

    @cached_property
    def template(self) -> nn.Module:
        """An instance to read names, shapes and layer types from. Never trained."""
        return self.seeded(0)

    @cached_property
    def parameter_names(self) -> frozenset[str]:
        return frozenset(dict(self.template.named_parameters(remove_duplicate=False)))

    @cached_property
    def trained_names(self) -> frozenset[str]:
        named = self.template.named_parameters(remove_duplicate=False)
        return frozenset(name for name, parameter in named if parameter.requires_grad)

    @cached_property
    def plain(self) -> "Architecture":
        """With ordinary weights in place of computed ones, for whatever reads weights by name."""
        return self.then(make_plain) if is_parametrised(self.template) else self

    def plain_state(self, state: State) -> State:
        if self.plain is self:
            return state
        module = self.seeded(0).to(next(iter(state.values())).device)
        module.load_state_dict(state)
        make_plain(module)
        return dict(module.state_dict())

    def __getstate__(self) -> dict[str, object]:
        # PyTorch cannot pickle every module, and a worker can build its own.
        return {member.name: getattr(self, member.name) for member in fields(self)}

    def as_saved(self, state: State) -> State:
        """Under the names of the user's checkpoint."""
        saved = {name: saved_name for saved_name, name in self.saved_names.items()}
        return {saved.get(name, name): tensor for name, tensor in state.items()}

    def then(self, change: Callable[[nn.Module], object]) -> "Architecture":
        """The same architecture, with `change` applied to each instance."""

        def build() -> nn.Module:
            module = self.build()
            change(module)
            return module

        return replace(self, build=build)

    def starting_from(self, start: State, frozen: Collection[str]) -> "Architecture":
        def load(module: nn.Module) -> None:
            module.load_state_dict(start, strict=False)
            for name, parameter in module.named_parameters():
                parameter.requires_grad_(name not in frozen)

        return self.then(load)


def has_batch_norm(module: nn.Module) -> bool:
    return any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in module.modules())
