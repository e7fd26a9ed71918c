"""The order in which a task sees its records. It depends on that task alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from fuaudit.arrays import Rows
from fuaudit.seeds import generator
from fuaudit.simulation.engine.task import Task

PADDING = -1
SHORTEST_BLOCK = 64


def epoch_batches(task: Task, epoch: int) -> Rows:
    """Rows as `[steps, batch size]`, with the last batch padded."""
    order = np.full(task.steps_per_epoch * task.batch_size, PADDING)
    order[: len(task.rows)] = generator(task.seed, epoch).permutation(task.rows)
    return order.reshape(-1, task.batch_size)


def blocks(tasks: Sequence[Task]) -> Iterator[Rows]:
    """Rows as `[steps, tasks, batch size]`, about an epoch at a time. Ended tasks get padding."""
    length = max(SHORTEST_BLOCK, *(task.steps_per_epoch for task in tasks))
    total = max(task.steps for task in tasks)
    for first in range(0, total, length):
        block = np.full((min(length, total - first), len(tasks), tasks[0].batch_size), PADDING)
        for index, task in enumerate(tasks):
            last, per_epoch = min(first + length, task.steps), task.steps_per_epoch
            if last > first:
                epochs = range(first // per_epoch, (last - 1) // per_epoch + 1)
                order = np.concatenate([epoch_batches(task, epoch) for epoch in epochs])
                block[: last - first, index] = order[first % per_epoch :][: last - first]
        yield block
