"""What a federated server can measure of the training itself (Nasr et al. 2019)."""

import numpy as np
import torch
from torch import Tensor

from fuaudit.arrays import Floats, Rows
from fuaudit.models.state import moved
from fuaudit.scoring.models import Models
from fuaudit.simulation.engine.engine import Network, network_of
from fuaudit.simulation.engine.gradients import factors, norms, telling_layers
from fuaudit.simulation.engine.task import Recipe, Task
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.ascent import normalised

OBSERVED_ROUNDS = 4
AT_A_TIME = 100
ASCENT_STEP, ASCENT_STEPS = 0.02, 60


def over_rounds(models: Models, rows: Rows) -> list[Floats]:
    """For a few rounds: the global model's margin and gradient norms, and how far the client that
    fits the record best stands above the others."""
    engine, history, columns = network_of(models.before).learner, models.history, []
    assert history is not None
    layers = list(telling_layers(engine).values())
    for number in np.linspace(1, len(history) - 1, OBSERVED_ROUNDS).round().astype(int):
        start, seen = history[number - 1].model, history[number]
        shares = torch.eye(len(seen.clients))
        local = np.array([engine.margins(moved(start, seen.updates, s), rows) for s in shares])
        margins = engine.margins(seen.model, rows)
        columns += [
            margins,
            local.max(0) - np.median(local, 0),
            local.max(0) - engine.margins(start, rows),
        ]
        sizes = [
            torch.stack([*map(norms, batch)])
            for batch in factors(engine, seen.model, layers, rows)
            if batch
        ]
        if sizes:
            # The loss's gradient is the margin's, times the chance of the other classes.
            columns += list(
                np.log(torch.cat(sizes, 1).cpu().numpy() + 1e-9) - np.logaddexp(0, margins)
            )
    return [np.column_stack(columns)] * len(models.afters)


def _until_lost(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
    """Ascent that lets go of a record once it is clearly wrong, or one would take all the step."""
    others = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
    return torch.nn.functional.softplus(logits.gather(1, labels[:, None])[:, 0] - others + 2)


def after_ascent(before: Network, federation: Federation, rows: Rows) -> Floats:
    """The server ascends the loss of a few suspects at a time, and sends that model out. A client
    that holds one pulls its loss back down, further than the other clients do."""
    engine, scores = before.learner, []
    recipe = Recipe(lr=ASCENT_STEP, epochs=ASCENT_STEPS, batch_size=AT_A_TIME)
    for number, batch in enumerate(np.array_split(rows, -(-len(rows) // AT_A_TIME))):
        (sent,) = engine.train(
            [Task(before.weights, batch, recipe, number, _until_lost, normalised)]
        )
        returned = engine.train([federation.task(sent, number, c) for c in federation.clients])
        losses = np.array([engine.predict(model, batch).losses for model in returned])
        others = np.median(losses, 0) if len(losses) > 1 else engine.predict(sent, batch).losses
        scores.append(np.log(others + 1e-9) - np.log(losses.min(0) + 1e-9))
    return np.concatenate(scores)
