"""Class-discriminative pruning (J. Wang et al. 2022): zero the channels that a class has to itself.

In a model without convolutions, the hidden units stand for channels.
"""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from fuaudit.data.requests import Scope
from fuaudit.models.state import State
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Program
from fuaudit.simulation.federated.fedavg import Federation, fedavg
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.blocks import COMPUTED_WEIGHTS
from fuaudit.simulation.unlearners.deletion import Deletion, Need


def tf_idf(activations: Tensor, target: int) -> Tensor:
    """Each channel's score for one class, from mean activations `[classes, channels]`."""
    frequency = activations[target] / activations[target].sum().clamp_min(1e-30)
    stirred = (activations >= activations.mean(1, keepdim=True)).sum(0)
    return frequency * torch.log((1 + len(activations)) / (1 + stirred))


def _blocks(module: nn.Module) -> list[list[str]]:
    """Each layer that can be pruned, with the BatchNorm that follows it."""
    leaves = [(name, m) for name, m in module.named_modules() if list(m.parameters(recurse=False))]
    kind = nn.Conv2d if any(isinstance(m, nn.Conv2d) for _, m in leaves[:-1]) else nn.Linear
    return [
        [name, following] if isinstance(norm, nn.modules.batchnorm._BatchNorm) else [name]
        for (name, layer), (following, norm) in pairwise(leaves)
        if isinstance(layer, kind)
    ]


class Prune(Unlearner):
    name = "prune"
    summary = "Zeroes the channels specific to the class, then runs recovery training without them"
    actor = "server, all clients"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.RETAINED})
    scopes = frozenset({Scope.CLASS})

    share: float = Field(default=0.1, gt=0, lt=1)
    heal_rounds: NonNegativeInt = 5

    def unlearn(self, deletion: Deletion) -> Program[State]:
        pruned = self.channels(deletion)

        def masked(parameters: State, rows: Tensor | None = None) -> None:
            for name, tensor in parameters.items():
                layer, _, kind = name.rpartition(".")
                if layer in pruned and kind in ("weight", "bias"):
                    tensor[pruned[layer]] = 0

        model = {name: tensor.clone() for name, tensor in deletion.before.items()}
        masked(model)
        recovery = deletion.recovery(self.heal_rounds)
        recovery = replace(recovery, local_rule=lambda task, *_: replace(task, projection=masked))
        return fedavg(recovery, model, deletion.tally)

    def channels(self, deletion: Deletion) -> State:
        """By layer, the channels to zero."""
        engine, forget = deletion.engine, deletion.forgotten_rows
        rows, blocks = np.concatenate([forget, deletion.retained.rows]), _blocks(engine.module)
        pooled: list[list[Tensor]] = [[] for _ in blocks]

        def keep(into: list[Tensor], layer: nn.Module, inputs: object, output: Tensor) -> None:
            if isinstance(layer, nn.Linear):
                output = output.movedim(-1, 1)
            into.append(output.relu().reshape(*output.shape[:2], -1).mean(2))

        with ExitStack() as hooks:
            for block, into in zip(blocks, pooled, strict=True):
                layer = engine.module.get_submodule(block[-1])
                hooks.enter_context(layer.register_forward_hook(partial(keep, into)))
            engine.logits(deletion.before, rows)
        classes = engine.records.y[rows].unique(return_inverse=True)[1]
        members, targets = nn.functional.one_hot(classes).T.float(), classes[: len(forget)].unique()
        pruned: State = {}
        for block, outputs in zip(blocks, pooled, strict=True):
            if sum(map(len, outputs)) != len(rows):
                continue  # The layer is unused, or shared.
            means = members @ torch.cat(outputs) / members.sum(1, keepdim=True)
            scores = torch.stack([tf_idf(means, target) for target in targets]).amax(0)
            pruned |= dict.fromkeys(block, scores.topk(math.ceil(self.share * len(scores)))[1])
        return pruned

    def obstacle(self, engine: Engine, federation: Federation) -> str | None:
        if engine.plain is not engine:
            return COMPUTED_WEIGHTS
        return None if _blocks(engine.module) else "needs convolutions or a hidden dense layer"

    def epochs(self, federation: Federation) -> float:
        return federation.continued(self.heal_rounds).epochs
