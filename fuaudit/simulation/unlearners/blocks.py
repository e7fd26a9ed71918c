"""Steps that several methods take."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fuaudit.arrays import Floats, Rows
from fuaudit.errors import InputError
from fuaudit.models.state import State, added, only, squared_distance
from fuaudit.seeds import generator
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Program, Recipe, Task
from fuaudit.simulation.federated.history import Round, rounds_of
from fuaudit.simulation.unlearners.deletion import Deletion

# Rounding differs between stacks and grows over a round, but never to this share of an update.
REPLAY_TOLERANCE = 0.5
WATCHED = 256
COMPUTED_WEIGHTS = "edits weights, which this model computes through masks or a parametrisation"


def ascending(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
    return -nn.functional.cross_entropy(logits, labels, reduction="none")


def mean_loss(engine: Engine, state: State, rows: Rows) -> float:
    return float(np.logaddexp(0, -engine.margins(state, rows)).mean())


def ascend(engine: Engine, task: Task, epochs: int, loss_rise: float) -> Program[State]:
    """Runs a task of plain SGD a batch at a time, until its records' loss has risen enough."""
    model, rng = task.start, generator(task.seed)
    watched = rng.permutation(task.rows)[:WATCHED]
    enough = mean_loss(engine, model, watched) + loss_rise
    for _ in range(epochs):
        for batch in np.array_split(rng.permutation(task.rows), task.steps_per_epoch):
            (model,) = yield [replace(task, start=model, rows=batch)]
            if not mean_loss(engine, model, watched) < enough:
                return model
    return model


def like_training(deletion: Deletion, rate: float, epochs: float) -> Recipe:
    """The run's own optimiser, at `rate` times its learning rate."""
    return replace(deletion.recipe, lr=deletion.recipe.lr * rate, epochs=epochs)


def by_row(engine: Engine, rows: Rows, values: Floats | Rows | float) -> Tensor:
    """A value for each of the engine's records, 0 outside `rows`, for a task's rules to look up."""
    given = torch.as_tensor(values, device=engine.device)
    given = given.float() if given.is_floating_point() else given
    table = given.new_zeros(len(engine.records), *given.shape[1:])
    table[rows] = given
    return table


def distilling(
    engine: Engine, teacher: State, rows: Rows, temperature: float
) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """A loss that follows the teacher's softened predictions on `rows`, and reads no label."""
    targets = by_row(engine, rows, engine.logits(teacher, rows)).div(temperature).softmax(1)

    def loss(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        student = (logits / temperature).log_softmax(1)
        divergence = nn.functional.kl_div(student, targets[rows], reduction="none").sum(1)
        return temperature**2 * divergence

    return loss


def replay(
    deletion: Deletion, watched: Callable[[Task], tuple[Task, State]], scale: float
) -> Program[State]:
    """The before model, after each holder has replayed its rounds.

    `watched` returns a changed task, and a total that the task fills as it runs. Each total is
    added to the model, times `scale` and the holder's share of that round.
    """
    federation, model = deletion.as_trained, deletion.before
    start, names = deletion.history[0].model, deletion.engine.architecture.trained_names
    for number, stored in rounds_of(deletion.history):
        holders = [holder for holder in federation.clients if holder in stored.clients]
        runs = [watched(federation.task(start, number, holder)) for holder in holders]
        trained = yield [task for task, _ in runs]
        for holder, (_, total), local in zip(holders, runs, trained, strict=True):
            if stored.updates:
                _check_replay(start, only(stored.update_of(holder), names), local, number)
            model = added(model, total, scale * stored.share_of(holder))
        start = stored.model
    return model


def _check_replay(start: State, update: State, local: State, number: int) -> None:
    expected = only(added(start, update), update)
    if squared_distance(expected, local) > REPLAY_TOLERANCE**2 * squared_distance(expected, start):
        raise InputError(
            f"Replaying round {number} does not give the update that the history holds. Use the "
            "device and library versions that trained the run, or another method."
        )


def rounds_of_the_others(deletion: Deletion, interval: int) -> Iterator[tuple[int, Round]]:
    """Every `interval`-th stored round, as if only the clients that stay had joined it."""
    for number, stored in rounds_of(deletion.history, interval):
        if (others := stored.among(deletion.staying)).clients:
            yield number, others
