"""A model, cut at its first dense layer.

That layer's gradient is a sum, over the records, of their errors times their inputs. A ReLU
behind it zeroes most errors, which is what lets the records be told apart again.
"""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from fuaudit.models.architecture import Architecture, has_batch_norm
from fuaudit.models.state import State
from fuaudit.simulation.engine.gradients import as_matrix


class NotApplicable(Exception):
    """The model's shape rules a probe out. That says nothing about what it leaks."""


def loaded(architecture: Architecture, state: State) -> nn.Module:
    module = architecture.seeded(0).to(next(iter(state.values())).device).eval()
    module.load_state_dict(state)
    return module


def has_plain_errors(module: nn.Module) -> bool:
    """Whether a record's gradient depends on nothing but itself and the weights."""
    dropouts = (m for m in module.modules() if isinstance(m, nn.modules.dropout._DropoutNd))
    return not any(dropout.p for dropout in dropouts) and not has_batch_norm(module)


def layers_in_order(module: nn.Module, sample: Tensor) -> dict[str, nn.Module]:
    """The layers that have weights or running statistics, in the order of a forward pass."""
    passed: dict[str, nn.Module] = {}

    def note(name: str, layer: nn.Module, _: object) -> None:
        passed[name] = layer

    with ExitStack() as hooks, torch.no_grad():
        for name, layer in module.named_modules():
            is_norm = has_batch_norm(layer) and not any(layer.children())
            if is_norm or list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        module(sample)
    return passed


class _Reached(Exception):
    pass


class FirstLayer:
    """A float64 copy of the model. `sample` is any one record of the right shape."""

    def __init__(self, architecture: Architecture, state: State, sample: Tensor) -> None:
        self.module = loaded(architecture, state).double().requires_grad_(False)
        self.sample = self._typed(sample[:1])
        order = layers_in_order(self.module, self.sample)
        dense = [name for name, layer in order.items() if isinstance(layer, nn.Linear)]
        if len(dense) < 2:
            raise NotApplicable("The model has no hidden dense layer.")
        self.name, self.last, at = dense[0], dense[-1], list(order).index(dense[0])
        self.earlier, self.following = dict([*order.items()][:at]), list(order)[at + 1]
        self.names = [f"{self.name}.weight", f"{self.name}.bias"]
        self.layer = order[self.name]
        if self.layer.bias is None or self.following not in dense:
            raise NotApplicable("Its first dense layer has no bias, or is followed by a norm.")
        self.matrix = self.matrix_of(state)
        self.has_plain_errors = has_plain_errors(self.module)
        self._check_cut()

    def _typed(self, x: Tensor) -> Tensor:
        return x.double() if x.is_floating_point() else x

    def matrix_of(self, tensors: State) -> Tensor:
        """This layer's part of weights or of an update, with the bias as the last column."""
        return as_matrix(tensors, self.name).double()

    def features(self, x: Tensor) -> Tensor:
        """The layer's inputs for the records `x`."""

        def stop(_: nn.Module, inputs: tuple[Tensor]) -> None:
            raise _Reached(inputs[0])

        try:
            with self.layer.register_forward_pre_hook(stop):
                self.module(self._typed(x))
        except _Reached as reached:
            fed: Tensor = reached.args[0]
            return fed
        raise NotApplicable("Its first dense layer is not always used.")

    def outputs(self, features: Tensor) -> Tensor:
        return torch.addmm(self.matrix[:, -1], features, self.matrix[:, :-1].T)

    def logits(self, outputs: Tensor) -> Tensor:
        """The rest of the model, from the layer's outputs."""
        with self.layer.register_forward_hook(lambda *_: outputs.clone()):
            logits: Tensor = self.module(self.sample)
        return logits.to(outputs)

    @torch.enable_grad()
    def errors(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Each record's gradient of its own loss, at the layer's outputs."""
        outputs = outputs.detach().requires_grad_()
        loss = nn.functional.cross_entropy(self.logits(outputs), labels, reduction="sum")
        return torch.autograd.grad(loss, outputs)[0]

    def errors_by_label(self, outputs: Tensor, units: Tensor) -> Tensor:
        """Each record's error at one unit, under every label, as `[records, classes]`."""
        nudge = nn.functional.one_hot(units, outputs.shape[1]).to(outputs)
        # A Jacobian-vector product by two backward passes: `jvp` imports SymPy, which is slow.
        with torch.enable_grad():
            fed = outputs.detach().requires_grad_()
            logits = self.logits(fed)
            weights = torch.zeros_like(logits, requires_grad=True)
            (pulled,) = torch.autograd.grad((logits * weights).sum(), fed, create_graph=True)
            (slopes,) = torch.autograd.grad((pulled * nudge).sum(), weights, materialize_grads=True)
        logits = logits.detach()
        errors: Tensor = (logits.softmax(1) * slopes).sum(1, keepdim=True) - slopes
        return errors

    def _check_cut(self) -> None:
        fed = self.features(self.sample)
        if fed.ndim != 2:
            raise NotApplicable("Its first dense layer reads many places of one record.")
        outputs = torch.cat([self.outputs(fed), -self.outputs(fed)])
        try:
            logits, expected = self.logits(outputs), self.module(self.sample).double()
            is_whole = len(logits) == 2 and torch.allclose(logits[:1], expected, atol=1e-4)
        except RuntimeError:
            is_whole = False
        if not is_whole:
            raise NotApplicable("Records also pass around its first dense layer.")
        self.classes = logits.shape[1]
        if not torch.equal(self.logits(outputs.clamp_min(0)), logits):
            raise NotApplicable("Its first dense layer is not followed by a ReLU.")
