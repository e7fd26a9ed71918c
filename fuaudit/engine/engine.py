"""One architecture and one set of records on one device, ready to train and to predict."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.data.records import Records
from fuaudit.engine.keys import key_of
from fuaudit.engine.layout import use_fastest_layout
from fuaudit.engine.learner import Answers, Learner
from fuaudit.engine.loop import train_stack
from fuaudit.engine.per_record import PrivateSteps
from fuaudit.engine.stacks import MappedStack, SingleStack
from fuaudit.engine.strategy import choose_strategy
from fuaudit.engine.task import Recipe, Task, Trainer
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.loading import weights_for
from fuaudit.models.state import State, on_device, size_in_bytes

PREDICTION_VALUES = 1 << 18


class Engine(Learner):
    """The family of neural classifiers."""

    family = "network"
    offers = frozenset({"posteriors", "gradients"})

    def __init__(self, architecture: Architecture, records: Records, device: torch.device) -> None:
        self.architecture, self.name, self.device = architecture, architecture.name, device
        self.records = replace(records, x=records.x.to(device), y=records.y.to(device))
        self.module = architecture.seeded(0).to(device)
        self.strategy = choose_strategy(self.module, self.records.x[:2])
        if not self.strategy.stack.takes_padding:
            use_fastest_layout(self.module, self.records.x[:2])

    @property
    def network(self) -> "Engine":
        return self

    def load(self, checkpoint: Checkpoint) -> State:
        return on_device(weights_for(self.architecture, checkpoint), self.device)

    def at_once(self, clients: int, copies: int) -> int:
        fitting = self.strategy.wave_bytes // (copies * size_in_bytes(self.module.state_dict()))
        return max(1, min(fitting, math.ceil(self.strategy.height / clients)))

    def shrink(self) -> bool:
        can, self.strategy = self.strategy.height > 1, self.strategy.halved()
        return can

    def on(self, records: Records) -> "Engine":
        """The same architecture, on other records of the same device."""
        other = copy.copy(self)
        other.records = records
        return other

    def fingerprint(self, spare: Rows) -> str:
        """Of the records, and of the architecture by what it does: a user's code has no hash."""
        rows = spare[:8]
        with progress.muted(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            (trained,) = self.train([Task(self.initial(0), rows, Recipe(lr=0.01), 0)])
            outputs = self.logits(trained, rows)
        return key_of(trained, outputs, self.records.fingerprints, self.device.type)

    def initial(self, seed: int) -> State:
        return on_device(self.architecture.initial(seed), self.device)

    def train(self, tasks: Sequence[Task]) -> list[State]:
        groups: defaultdict[Recipe, list[int]] = defaultdict(list)
        for index in sorted(range(len(tasks)), key=lambda index: -tasks[index].steps):
            task = tasks[index]
            if task.steps:
                groups[replace(task.recipe, epochs=0, batch_size=task.batch_size)].append(index)
        trained = [task.start for task in tasks]
        for group in groups.values():
            for part in np.array_split(group, math.ceil(len(group) / self.strategy.height)):
                states = self._train_together([tasks[index] for index in part])
                for index, state in zip(part, states, strict=True):
                    trained[index] = state
        return trained

    def _train_together(self, tasks: Sequence[Task]) -> list[State]:
        # Models with dropout train alone, so this is their own seed.
        with self.seeded(tasks[0].seed), torch.enable_grad():
            if trainer := tasks[0].recipe.trainer:
                return [self._train_with(trainer, task) for task in tasks]
            kind, recipe = self.strategy.stack, tasks[0].recipe
            if recipe.dropout and kind is MappedStack:
                if len(tasks) > 1:
                    return [self._train_together([task])[0] for task in tasks]
                kind = SingleStack
            stack = kind(self.module.train(), [task.start for task in tasks])
            if recipe.dropout:
                stack.dropout = _dropping(tasks, self.device)
            if recipe.clip:
                tasks = [
                    task
                    if task.loss or task.gradient_rule
                    else replace(task, gradient_rule=PrivateSteps(self, task))
                    for task in tasks
                ]
            return train_stack(stack, tasks, self.records)

    def _train_with(self, trainer: Trainer, task: Task) -> State:
        rows = torch.as_tensor(task.rows, device=self.device)
        trained = trainer(self.records.x[rows], self.records.y[rows], task.start, task.seed)
        progress.advance(len(rows) * task.recipe.epochs)
        return on_device(trained, self.device)

    @torch.no_grad()
    def logits(self, state: State, rows: Rows, shift: torch.Tensor | None = None) -> Floats:
        """`shift` is added to the records' inputs."""
        self.module.load_state_dict(state)
        self.module.eval()
        size = max(8, PREDICTION_VALUES // max(256, self.records.x[0].numel()))
        batches = torch.as_tensor(rows, device=self.device).tensor_split(-(-len(rows) // size))
        inputs = (self.records.x.index_select(0, batch) for batch in batches)
        if shift is not None:
            inputs = (x + s for x, s in zip(inputs, shift.tensor_split(len(batches)), strict=True))
        return torch.cat([self.module(x) for x in inputs]).cpu().numpy()

    def answers(self, state: State, rows: Rows, shift: torch.Tensor | None = None) -> Answers:
        return Answers.of_classifier(self.logits(state, rows, shift), self.labels(rows))

    def features(self, state: State, rows: Rows, layer: torch.nn.Module | None = None) -> Floats:
        """What `layer`, or else the last dense one, is fed. For a model without one, its logits."""
        dense = [own for own in self.module.modules() if isinstance(own, torch.nn.Linear)]
        if not dense:
            return self.logits(state, rows)
        fed: list[torch.Tensor] = []
        with (layer or dense[-1]).register_forward_pre_hook(
            lambda _, inputs: fed.append(inputs[0])
        ):
            self.logits(state, rows)
        return torch.cat(fed).reshape(len(rows), -1).cpu().numpy()


def _dropping(
    tasks: Sequence[Task], device: torch.device
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Each model's masks come from its own seed, whatever trains beside it."""
    rngs, share = (
        [torch.Generator(device).manual_seed(task.seed) for task in tasks],
        tasks[0].recipe.dropout,
    )

    def drop(x: torch.Tensor) -> torch.Tensor:
        drawn = [torch.rand(x.shape[1:], generator=rng, device=device) for rng in rngs[: len(x)]]
        return x * ((torch.stack(drawn) >= share) / (1 - share))

    return drop
