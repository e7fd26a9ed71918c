"""Amnesiac unlearning (Graves et al. 2021): undo every step whose batch held a forgotten record.

Running statistics cannot be undone step by step, so recovery training renews them.
"""

from dataclasses import replace

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from fuaudit.models.state import State
from fuaudit.simulation.engine.task import Program, Task
from fuaudit.simulation.unlearners.base import Uploaded
from fuaudit.simulation.unlearners.blocks import by_row, replay
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Amnesiac(Uploaded):
    name = "amnesiac"
    summary = "Subtracts every step whose batch held one of the records, with recovery training"
    needs = frozenset({Need.BEFORE, Need.GLOBALS, Need.FORGOTTEN, Need.LOCAL, Need.RETAINED})

    heal_rounds: NonNegativeInt = 3

    def edit(self, deletion: Deletion) -> Program[State]:
        is_forgotten = by_row(deletion.engine, deletion.forgotten_rows, 1.0)

        # A batch that also held an earlier request's record has been undone already.
        is_forgotten[deletion.gone] = -torch.inf

        def logged(task: Task) -> tuple[Task, State]:
            total: State = {}
            previous: State = {}

            def log(parameters: State, rows: Tensor) -> None:
                is_hit = bool(is_forgotten[rows].sum() > 0)
                for name, tensor in parameters.items():
                    if name not in total:
                        total[name] = torch.zeros_like(tensor)
                        previous[name] = torch.empty_like(tensor).copy_(task.start[name])
                    if is_hit:
                        total[name].add_(tensor).sub_(previous[name])
                    previous[name].copy_(tensor)

            return replace(task, projection=log), total

        return replay(deletion, logged, -1)

    def can_follow(self, earlier: str) -> bool:
        return earlier == self.name
