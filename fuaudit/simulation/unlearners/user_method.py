"""A user's own method: a function that changes a module."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from pydantic import ConfigDict, PrivateAttr
from torch import nn

from fuaudit import progress
from fuaudit.errors import InputError
from fuaudit.models.parametrised import folded
from fuaudit.models.state import State, on_device
from fuaudit.simulation.engine.devices import seeded
from fuaudit.simulation.engine.precision import as_by_default
from fuaudit.simulation.engine.task import Program, at_once
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need
from fuaudit.usercode import literal, running, wanted

CALLED = (
    "It is called as f(model, forget, retain), each set as (x, y), with its settings as keywords."
)


class UserMethod(Unlearner):
    model_config = ConfigDict(extra="allow")

    name = "own"
    summary = "Your function"
    actor = "you"
    counts_rounds = False
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.RETAINED})

    _function: Callable[..., Any] = PrivateAttr()
    _label: str = PrivateAttr()

    @classmethod
    def of(cls, function: Callable[..., Any], label: str, settings: Mapping[str, object]) -> Self:
        values = {name.replace("-", "_"): literal(value) for name, value in settings.items()}
        with running(label, CALLED):
            inspect.signature(function).bind_partial(None, None, None, **values)
        method = cls.parse(values, f"Settings of {label}")
        method._function, method._label = function, label
        return method

    @property
    def label(self) -> str:
        return self._label

    def unlearn(self, deletion: Deletion) -> Program[State]:
        engine = deletion.engine
        keywords = wanted(self._function, device=engine.device) | (self.model_extra or {})
        device = keywords.get("device", "cpu")
        module = engine.architecture.seeded(0).to(device)
        module.register_forward_pre_hook(_count_passes)
        module.load_state_dict(deletion.before)
        parts = deletion.forgotten_rows, deletion.retained.rows
        sets = [(engine.records.x[r].to(device), engine.records.y[r].to(device)) for r in parts]
        with (
            running(self.label, CALLED),
            seeded(deletion.seed, engine.device),
            torch.enable_grad(),
            as_by_default(),
        ):
            returned = self._function(module, *sets, **keywords)
            if isinstance(returned, nn.Module | Mapping):
                state = returned.state_dict() if isinstance(returned, nn.Module) else returned
                module.load_state_dict(state)
            elif returned is not None:
                kind = type(returned).__name__
                raise InputError(f"{self.label}: gives a {kind}. Return the model.")
            # A function may have pruned the module, or changed its layers.
            checked = engine.architecture.seeded(0)
            checked.load_state_dict(folded(module.state_dict(), but=deletion.before))
        return at_once(on_device(dict(checked.state_dict()), engine.device))


def _count_passes(_: nn.Module, inputs: tuple[Any, ...]) -> None:
    """As for the bundled methods, only passes that train count."""
    if torch.is_grad_enabled() and inputs and isinstance(inputs[0], torch.Tensor):
        progress.advance(len(inputs[0]))
