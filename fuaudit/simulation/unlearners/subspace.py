"""Subspace-based unlearning (G. Li et al. 2023): ascend where the others' inputs do not reach.

Scaling those inputs at random is no differential privacy: the first layer's are records.
"""

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from fuaudit.arrays import Rows
from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.gradients import as_matrix, factors, plain_layers
from fuaudit.simulation.engine.task import Program, Recipe, Task
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.base import Averaged, Uploaded
from fuaudit.simulation.unlearners.blocks import COMPUTED_WEIGHTS, ascend, ascending
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class Subspace(Averaged):
    name = "subspace"
    summary = "Ascends the records' loss, keeping only the change orthogonal to the others' inputs"
    actor = "server, all clients"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.RETAINED})

    lr: Rate = 0.1
    most_epochs: PositiveInt = 5
    loss_rise: PositiveFloat = 3
    records_per_client: PositiveInt = 10
    energy: float = Field(default=0.97, gt=0, le=1)
    project: bool = True
    heal_rounds: NonNegativeInt = 0

    def edit_by(self, deletion: Deletion, holder: int) -> Program[State]:
        recipe = Recipe(lr=self.lr, batch_size=deletion.recipe.batch_size)
        seed = derive(deletion.seed, "subspace", holder)
        start = Task(deletion.before, deletion.forgotten[holder], recipe, seed, ascending)
        return ascend(deletion.engine, start, self.most_epochs, self.loss_rise)

    def obstacle(self, engine: Engine, federation: Federation) -> str | None:
        return None if engine.plain is engine else COMPUTED_WEIGHTS

    def until_upload(self) -> Uploaded:
        return super().until_upload().model_copy(update={"project": False})

    def received(self, deletion: Deletion, upload: State) -> State:
        if not self.project:
            return upload
        model = dict(deletion.before)
        for name, basis in self.bases(deletion).items():
            change = as_matrix(upload, name) - as_matrix(model, name)
            change -= change @ basis.T @ basis
            weight, bias = (f"{name}.{kind}".lstrip(".") for kind in ("weight", "bias"))
            model[weight] = model[weight] + change[:, :-1].reshape(model[weight].shape)
            if bias in model:
                model[bias] = model[bias] + change[:, -1]
        return model

    def sampled(self, deletion: Deletion) -> Rows:
        rng, clients = generator(deletion.seed, "subspace"), deletion.retained.clients.values()
        samples = [rng.permutation(rows)[: self.records_per_client] for rows in clients]
        return np.concatenate(samples)

    def bases(self, deletion: Deletion) -> State:
        """For each dense or convolutional layer, the leading directions of its inputs, as rows."""
        layers, bases = plain_layers(deletion.engine), {}
        rows = self.sampled(deletion)
        batches = list(factors(deletion.engine, deletion.before, [*layers.values()], rows))
        rng = torch.Generator().manual_seed(derive(deletion.seed, "scales"))
        for name, of_layer in zip(layers, zip(*batches, strict=True), strict=True):
            inputs = torch.cat([fed for fed, _ in of_layer])
            inputs = inputs * (0.5 + torch.rand(len(inputs), 1, 1, generator=rng)).to(inputs)
            deletion.tally.bytes_sent += inputs.nbytes
            _, sizes, directions = torch.linalg.svd(inputs.flatten(0, 1), full_matrices=False)
            held = sizes.square().cumsum(0)
            bases[name] = directions[: 1 + int((held < self.energy * held[-1]).sum())]
        return bases
