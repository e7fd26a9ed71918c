"""Carrying out a deletion, and what that costs."""

import time
import weakref
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fuaudit.errors import InputError
from fuaudit.models.state import State, non_finite
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Tally


@dataclass(frozen=True)
class Outcome:
    after: State
    seconds: float
    tally: Tally


def carry_out(method: Unlearner, deletion: Deletion) -> Outcome:
    def attempt() -> Outcome:
        started, tally = time.perf_counter(), Tally(deletion.tally.watch)
        (after,) = deletion.learner.run([method.program(replace(deletion, tally=tally))])
        # The check waits for the device, so it comes before the clock is read.
        if non_finite(after):
            raise InputError(
                f"{method.label} diverged to NaN weights. Try other settings or another method."
            )
        return Outcome(after, time.perf_counter() - started, tally)

    return deletion.learner.within_memory(attempt)


class PeakMemory(TorchDispatchMode):
    """The most bytes that new tensors held at once. A process's own peak only ever rises, so it
    cannot tell one method from the next."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.held = self.peak = 0
        self.known: set[int] = set()

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **kwargs or {})
        if not operation.is_view and not operation._schema.is_mutable:
            for tensor in result if isinstance(result, tuple | list) else [result]:
                if isinstance(tensor, torch.Tensor) and not tensor.is_sparse:
                    self._note(tensor.untyped_storage())
        return result

    def _note(self, storage: torch.UntypedStorage) -> None:
        if id(storage) not in self.known:
            self.known.add(id(storage))
            self.held += storage.nbytes()
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, key: int, size: int) -> None:
        self.known.discard(key)
        self.held -= size
