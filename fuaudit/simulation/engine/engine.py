"""One architecture and one set of records on one device, ready to train and to predict."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.data.records import Records
from fuaudit.errors import OUT_OF_MEMORY, InputError
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.loading import weights_for
from fuaudit.models.protocols import Batch
from fuaudit.models.state import State, on_device, size_in_bytes
from fuaudit.simulation.engine.devices import seeded
from fuaudit.simulation.engine.keys import key_of
from fuaudit.simulation.engine.layout import use_fastest_layout
from fuaudit.simulation.engine.learner import Fitted, Learner, not_a_network
from fuaudit.simulation.engine.loop import train_stack
from fuaudit.simulation.engine.per_record import PrivateSteps
from fuaudit.simulation.engine.precision import as_by_default, exact_on, repeatable
from fuaudit.simulation.engine.stacks import MappedStack, SingleStack
from fuaudit.simulation.engine.strategy import choose_strategy
from fuaudit.simulation.engine.task import Recipe, Task, Trainer

T = TypeVar("T")
PREDICTION_VALUES = 1 << 18


class Engine(Learner):
    """The family of neural classifiers."""

    family = "network"

    def __init__(self, architecture: Architecture, records: Records, device: torch.device) -> None:
        self.architecture, self.name, self.device = architecture, architecture.name, device
        self.records = replace(records, x=records.x.to(device), y=records.y.to(device))
        self.prediction_values = PREDICTION_VALUES
        self.module = architecture.seeded(0).to(device)
        self.strategy = choose_strategy(self.module, self.records.x[:2])
        self._lay_out()

    def _lay_out(self) -> None:
        if not self.strategy.stack.takes_padding:
            use_fastest_layout(self.module, self.records.x[:2])

    def __getstate__(self) -> dict[str, Any]:
        # PyTorch cannot pickle every module, and a worker can build its own.
        return {k: v for k, v in vars(self).items() if k not in ("module", "spare_module", "plain")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.module = self.architecture.seeded(0).to(self.device)
        self._lay_out()

    @cached_property
    def spare_module(self) -> torch.nn.Module:
        """To run other weights through while `module` trains. It has its buffers on the device."""
        return self.architecture.seeded(0).to(self.device).eval()

    @cached_property
    def plain(self) -> "Engine":
        """For the states of `Architecture.plain_state`."""
        plain = self.architecture.plain
        return self if plain is self.architecture else Engine(plain, self.records, self.device)

    def model(self, state: State) -> "Network":
        return Network(self, state)

    def load(self, checkpoint: Checkpoint) -> State:
        return on_device(weights_for(self.architecture, checkpoint), self.device)

    @property
    def batch_size(self) -> int:
        """For scoring."""
        values = min(max(256, self.records.x[0].numel()), PREDICTION_VALUES // 8)
        return max(1, self.prediction_values // values)

    def at_once(self, clients: int, copies: int) -> int:
        """How many federations train together, if each holds that many copies of the model."""
        fitting = self.strategy.batch_bytes // (copies * size_in_bytes(self.module.state_dict()))
        return max(1, min(fitting, math.ceil(self.strategy.height / clients)))

    def within_memory(self, work: Callable[[], T]) -> T:
        """Starts `work` afresh, with fewer models or records at once, for as long as that helps."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError as error:
                if not self._shrink():
                    raise InputError(OUT_OF_MEMORY) from error

    def _shrink(self) -> bool:
        can = self.strategy.height > 1 or self.prediction_values > PREDICTION_VALUES // 64
        self.strategy, self.prediction_values = self.strategy.halved(), self.prediction_values // 2
        self.plain.prediction_values = self.prediction_values
        return can

    def on(self, records: Records) -> "Engine":
        """The same architecture, on other records of the same device."""
        other = Engine.__new__(Engine)
        vars(other).update(self.__getstate__(), module=self.module, records=records)
        return other

    def fingerprint(self, spare: Rows) -> str:
        """Of the records, and of the architecture by what it does: a user's code has no hash."""
        rows = spare[:8]
        with progress.muted(), repeatable():
            (trained,) = self.train([Task(self.initial(0), rows, Recipe(lr=0.01), 0)])
            outputs = self.logits(trained, rows)
        return key_of(trained, outputs, self.records.fingerprints, self.device.type)

    def initial(self, seed: int) -> State:
        return on_device(self.architecture.initial(seed), self.device)

    def train(self, tasks: Sequence[Task]) -> list[State]:
        # A rule may have counted the steps of a failed try, so there the caller starts afresh.
        if any(task.gradient_rule or task.projection or task.credit for task in tasks):
            return self._train(tasks)
        return self.within_memory(lambda: self._train(tasks))

    def _train(self, tasks: Sequence[Task]) -> list[State]:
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
        with seeded(tasks[0].seed, self.device), torch.enable_grad():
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
        with as_by_default():
            trained = trainer(self.records.x[rows], self.records.y[rows], task.start, task.seed)
        progress.advance(len(rows) * task.recipe.epochs)
        return on_device(trained, self.device)

    def logits(self, state: State, rows: Rows, shift: torch.Tensor | None = None) -> Floats:
        """`shift` is added to the records' inputs."""
        return self.within_memory(lambda: self._logits(state, rows, shift))

    @torch.no_grad()
    def _logits(self, state: State, rows: Rows, shift: torch.Tensor | None) -> Floats:
        self.module.load_state_dict(state)
        self.module.eval()
        size = self.batch_size
        batches = torch.as_tensor(rows, device=self.device).tensor_split(-(-len(rows) // size))
        inputs = (self.records.x.index_select(0, batch) for batch in batches)
        if shift is not None:
            inputs = (x + s for x, s in zip(inputs, shift.tensor_split(len(batches)), strict=True))
        with exact_on(self.device):
            return torch.cat([self.module(x) for x in inputs]).cpu().numpy()

    def predict(self, state: State, rows: Rows, shift: torch.Tensor | None = None) -> Predictions:
        return Predictions.from_logits(self.logits(state, rows, shift), self.labels(rows))

    def features(self, state: State, rows: Rows, layer: torch.nn.Module | None = None) -> Floats:
        """What `layer`, or else the last dense one, is fed. For a model without one, its logits."""
        dense = [layer for layer in self.module.modules() if isinstance(layer, torch.nn.Linear)]
        if not dense:
            return self.logits(state, rows)

        def inputs_of(read: torch.nn.Module) -> Floats:
            fed: list[torch.Tensor] = []
            with read.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0].cpu())):
                self._logits(state, rows, None)
            return torch.cat(fed).reshape(len(rows), -1).numpy()

        return self.within_memory(lambda: inputs_of(layer or dense[-1]))


class Network(Fitted[Engine]):
    """A `Model` that also has gradients."""

    def features(self, batch: Batch) -> Floats:
        return self.learner.features(self.weights, batch.rows)


def network_of(model: object) -> Network:
    if not isinstance(model, Network):
        raise not_a_network(model.learner.name if isinstance(model, Fitted) else "of another kind")
    return model


def engine_of(learner: Learner) -> Engine:
    if not isinstance(learner, Engine):
        raise not_a_network(learner.name)
    return learner


def _dropping(
    tasks: Sequence[Task], device: torch.device
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Each model's masks come from its own seed, whatever trains beside it."""
    rngs = [torch.Generator(device).manual_seed(task.seed) for task in tasks]
    share = tasks[0].recipe.dropout

    def drop(x: torch.Tensor) -> torch.Tensor:
        drawn = [torch.rand(x.shape[1:], generator=rng, device=device) for rng in rngs[: len(x)]]
        return x * ((torch.stack(drawn) >= share) / (1 - share))

    return drop
