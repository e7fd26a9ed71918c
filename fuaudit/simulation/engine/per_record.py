"""Per-record gradients, for the Fisher matrix and DP-SGD. Nothing here touches the engine's main
module, so a task's rules may call it during training."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from fuaudit.models.state import State, noise_like, only, size_in_bytes
from fuaudit.seeds import secret_generator
from fuaudit.simulation.engine.stacks import DenseStack
from fuaudit.simulation.engine.task import Task

if TYPE_CHECKING:
    from fuaudit.simulation.engine.engine import Engine

GRADIENT_BYTES = 64 << 20


def fisher(engine: "Engine", state: State, rows: Tensor) -> State:
    """The diagonal of the empirical Fisher matrix: the mean square of the records' gradients."""
    total: State = {}
    if engine.strategy.stack is DenseStack:
        for name, (fed, errors) in _factors(engine, state, rows, 0).items():
            squares = errors.square() / len(rows)
            total[f"{name}.weight"] = (fed.square().T @ squares).T
            total[f"{name}.bias"] = squares.sum(0)
        return total
    for batch in _gradients(engine, state, rows, 0):
        total = {k: g.square_().sum(0) / len(rows) + total.get(k, 0) for k, g in batch.items()}
    return total


def clipped_sum(
    engine: "Engine", state: State, rows: Tensor, clip: float, smoothing: float = 0
) -> State:
    """The sum of the records' gradients, each cut to the length `clip`."""

    def scales(squares: list[Tensor]) -> Tensor:
        return (clip / (torch.stack(squares).sum(0).sqrt() + 1e-6)).clamp(max=1)

    total: State = {}
    if engine.strategy.stack is DenseStack:
        factors = _factors(engine, state, rows, smoothing)
        scale = scales([(a.square().sum(1) + 1) * e.square().sum(1) for a, e in factors.values()])
        for name, (fed, errors) in factors.items():
            errors = errors * scale[:, None]
            total |= {f"{name}.weight": (fed.T @ errors).T, f"{name}.bias": errors.sum(0)}
        return total
    for batch in _gradients(engine, state, rows, smoothing):
        scale = scales([g.reshape(len(g), -1).square().sum(1) for g in batch.values()])
        total = {k: torch.tensordot(scale, g, 1) + total.get(k, 0) for k, g in batch.items()}
    return total


class PrivateSteps:
    """DP-SGD (Abadi et al. 2016) as a gradient rule. It draws each batch by Poisson sampling, as
    the accounting assumes, in place of the one that the loop drew."""

    def __init__(self, engine: "Engine", task: Task) -> None:
        self.engine, self.task = engine, task
        self.sampler = secret_generator(task.recipe.secret, task.seed, "sample")
        self.rng = secret_generator(task.recipe.secret, task.seed, "noise")

    def __call__(self, parameters: State, gradients: State, rows: Tensor) -> None:
        task, recipe = self.task, self.task.recipe
        drawn = task.rows[self.sampler.random(len(task.rows)) < 1 / task.steps_per_epoch]
        total: State = {}
        if len(drawn):
            state, rows = task.start | parameters, torch.as_tensor(drawn, device=rows.device)
            total = clipped_sum(self.engine, state, rows, recipe.clip, recipe.label_smoothing)
        for name, gradient in gradients.items():
            # Written in the order of its memory, which is several times faster.
            flat = gradient if gradient.is_contiguous() or gradient.ndim != 2 else gradient.T
            torch.mul(noise_like(flat, self.rng), recipe.noise_multiplier * recipe.clip, out=flat)
            gradient.add_(total.get(name, 0)).mul_(task.steps_per_epoch / len(task.rows))


def _gradients(engine: "Engine", state: State, rows: Tensor, smoothing: float) -> Iterator[State]:
    module = engine.spare_module

    def loss(parameters: State, record: Tensor, label: Tensor) -> Tensor:
        logits = functional_call(module, state | parameters, (record[None],), tie_weights=False)
        return _losses(logits, label[None], smoothing)

    parameters = only(state, engine.architecture.trained_names)
    per_record = vmap(grad(loss), (None, 0, 0))
    for chunk in rows.split(max(1, GRADIENT_BYTES // size_in_bytes(parameters))):
        yield per_record(parameters, engine.records.x[chunk], engine.records.y[chunk])


def _losses(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    logs = logits.log_softmax(1)
    of_labels = logs.gather(1, labels[:, None]).sum()
    return -((1 - smoothing) * of_labels + smoothing * logs.mean(1).sum())


def _factors(
    engine: "Engine", state: State, rows: Tensor, smoothing: float
) -> dict[str, tuple[Tensor, Tensor]]:
    """In a dense layer, a record's gradient is the outer product of its input and its error."""
    module, inputs, outputs = engine.spare_module, {}, []

    def keep(name: str, _: nn.Module, fed: tuple[Tensor], output: Tensor) -> None:
        inputs[name] = fed[0].detach()
        outputs.append(output.requires_grad_())

    with ExitStack() as hooks, torch.enable_grad():
        for name, layer in module.named_children():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
        logits = functional_call(module, state, (engine.records.x[rows],), tie_weights=False)
        errors = torch.autograd.grad(_losses(logits, engine.records.y[rows], smoothing), outputs)
    return {name: (fed, error) for (name, fed), error in zip(inputs.items(), errors, strict=True)}
