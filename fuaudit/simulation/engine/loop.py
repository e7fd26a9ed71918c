"""The training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fuaudit import progress
from fuaudit.data.records import Records
from fuaudit.models.architecture import has_batch_norm
from fuaudit.models.state import State
from fuaudit.simulation.engine import graphs
from fuaudit.simulation.engine.batches import PADDING, blocks
from fuaudit.simulation.engine.optimizer import Optimizer
from fuaudit.simulation.engine.stacks import Backward, Stack, written_out
from fuaudit.simulation.engine.task import Credit, Task

FEWEST_REPLAYS = 24


@dataclass(frozen=True)
class _Batch:
    """One step's records for each model that still trains, as `[models, batch]`."""

    tasks: Sequence[Task]
    rows: Tensor
    labels: Tensor
    weights: Tensor

    def losses(self, logits: Tensor) -> Tensor:
        """Each record's part of its model's mean loss."""
        smoothing = self.tasks[0].recipe.label_smoothing
        losses = cross_entropy(logits.mT, self.labels, reduction="none", label_smoothing=smoothing)
        if any(task.loss for task in self.tasks):
            models = zip(self.tasks, logits, self.labels, self.rows, losses, strict=True)
            chosen = [task.loss(*batch) if task.loss else plain for task, *batch, plain in models]
            losses = torch.stack(chosen)
        return losses * self.weights


def train_stack(stack: Stack, tasks: Sequence[Task], records: Records) -> list[State]:
    """Train `tasks`, which share an optimiser and a batch size and come longest first."""
    parameters = list(stack.parameters.values())
    optimizer = Optimizer(tasks[0].recipe, parameters)
    rules = [(i, task.gradient_rule) for i, task in enumerate(tasks) if task.gradient_rule]
    projections = [(i, task.projection) for i, task in enumerate(tasks) if task.projection]
    credits = [(i, task.credit) for i, task in enumerate(tasks) if task.credit]
    # BatchNorm cannot train on one record.
    smallest = 1 + has_batch_norm(stack.module)

    def step(rows: Tensor, labels: Tensor, weights: Tensor) -> None:
        models = len(rows)
        batch = _Batch(tasks[:models], rows, labels, weights)
        x = records.x.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        logits, backward = stack.forward(x)
        losses = batch.losses(logits)
        if credits:
            _credit(stack, [(i, c) for i, c in credits if i < models], batch, losses, backward)
        gradients = backward(losses.sum())
        del logits, backward, losses  # Frees the graph.
        if rules:
            gradients = dense = [written_out(gradient) for gradient in gradients]
            for model, rule in rules:
                if model < models:
                    unpadded = rows[model, : sizes[at, model]]
                    rule(stack.view(parameters, model), stack.view(dense, model), unpadded)
        optimizer.step(gradients, models)
        for model, project in projections:
            if model < models:
                project(stack.view(parameters, model), rows[model, : sizes[at, model]])

    is_plain = not (rules or projections or credits or any(task.loss for task in tasks))
    is_steady = is_plain and stack.takes_padding and not tasks[0].recipe.dropout
    stepping: Callable[..., None] = step
    if is_steady and tasks[0].steps >= FEWEST_REPLAYS and graphs.serve(records.x.device):
        state = [*parameters, *chain(*optimizer.moments), *optimizer.steps]
        stepping = graphs.Replayed(step, state, stack.module)

    for block in blocks(tasks):
        sizes = (block != PADDING).sum(2)
        rows = torch.from_numpy(block).to(records.x.device)
        weights = (rows != PADDING) / (rows != PADDING).sum(2, keepdim=True)
        # Padding repeats a record of the batch at weight 0, so no other row is ever read.
        rows = torch.where(rows == PADDING, rows[..., :1], rows)
        labels = records.y[rows]
        counts = zip((sizes > 0).sum(1).tolist(), sizes.sum(1).tolist(), strict=True)

        for at, (models, seen) in enumerate(counts):
            if seen >= smallest:
                part = (at, slice(models), slice(None if stack.takes_padding else seen))
                stepping(rows[part], labels[part], weights[part])
                progress.advance(seen)

    return [stack.state(model) for model in range(len(tasks))]


def _credit(
    stack: Stack,
    credits: Sequence[tuple[int, Credit]],
    batch: _Batch,
    losses: Tensor,
    backward: Backward,
) -> None:
    shares = torch.zeros_like(losses)
    for model, credit in credits:
        shares[model] = credit.shares[batch.rows[model]]
    if shares.any():
        dense = [written_out(gradient) for gradient in backward((losses * shares).sum())]
        for model, credit in credits:
            for name, gradient in stack.view(dense, model).items():
                total = credit.total.get(name)
                credit.total[name] = gradient.clone() if total is None else total.add_(gradient)
