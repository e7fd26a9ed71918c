"""A user's own method: a function that changes a module."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from pydantic import ConfigDict, PrivateAttr
from torch import nn

from fuaudit.engine.task import Program, at_once
from fuaudit.errors import InputError
from fuaudit.models.state import State
from fuaudit.unlearners.base import Unlearner
from fuaudit.unlearners.deletion import Deletion, Need
from fuaudit.usercode import literal, running

CALLED = "It is called as f(model, forget, retain), each set as (x, y), with any --set values."


class Own(Unlearner):
    model_config = ConfigDict(extra="allow")

    name = "own"
    summary = "Your function"
    actor = "you"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.RETAINED})

    _function: Callable[..., Any] = PrivateAttr()
    _label: str = PrivateAttr()

    @classmethod
    def of(cls, function: Callable[..., Any], label: str, settings: Mapping[str, object]) -> "Own":
        values = {name.replace("-", "_"): literal(value) for name, value in settings.items()}
        with running(label, CALLED):
            inspect.signature(function).bind_partial(None, None, None, **values)
        own = cls.parse(values, f"Settings of {label}")
        own._function, own._label = function, label
        return own

    @property
    def label(self) -> str:
        return self._label

    def unlearn(self, deletion: Deletion) -> Program[State]:
        engine = deletion.engine
        module = engine.architecture.seeded(0).to(engine.device)
        module.load_state_dict(deletion.before)
        parts = np.concatenate([*deletion.forgotten.values()]), deletion.retained.rows
        sets = [(engine.records.x[rows], engine.records.y[rows]) for rows in parts]
        with running(self.label, CALLED), engine.seeded(deletion.seed), torch.enable_grad():
            returned = self._function(module, *sets, **self.model_extra or {})
            if isinstance(returned, nn.Module | Mapping):
                state = returned.state_dict() if isinstance(returned, nn.Module) else returned
                module.load_state_dict(state)
            elif returned is not None:
                raise InputError(
                    f"{self.label}: gives a {type(returned).__name__}. Return the model."
                )
        return at_once({name: tensor.detach() for name, tensor in module.state_dict().items()})
