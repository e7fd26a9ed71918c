"""A federated server's attacks on the training itself (Nasr et al. 2019).

The paper feeds whole gradients to a network. Here each layer's gradient is reduced to its norm.
"""

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.evidence import Attack, Evidence, Models
from fuaudit.attacks.learning import once_per_model
from fuaudit.models.state import moved
from fuaudit.simulation.engine.gradients import factors, norms, telling_layers
from fuaudit.simulation.engine.task import Recipe, Task
from fuaudit.simulation.unlearners.ascent import normalised

OBSERVED_ROUNDS = 4
AT_A_TIME = 100
ASCENT_STEP, ASCENT_STEPS = 0.02, 60


def over_rounds(models: Models, rows: Rows) -> list[Floats]:
    """For a few rounds: the global model's margin and gradient norms, and how far the client that
    fits the record best stands above the others."""
    engine, history, columns = models.engine, models.history, []
    assert history is not None
    layers = list(telling_layers(engine).values())
    for number in np.linspace(1, len(history) - 1, OBSERVED_ROUNDS).round().astype(int):
        start, seen = history[number - 1].model, history[number]
        shares = torch.eye(len(seen.clients))
        local = np.array([engine.margins(moved(start, seen.updates, s), rows) for s in shares])
        own = engine.margins(seen.model, rows)
        columns += [
            own,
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
            columns += list(np.log(torch.cat(sizes, 1).cpu().numpy() + 1e-9) - np.logaddexp(0, own))
    return [np.column_stack(columns)] * len(models.afters)


def _passive(evidence: Evidence) -> Floats:
    examples = [
        (pair.measures[over_rounds][rows], member)
        for (pair, rows, member), counts in zip(
            evidence.examples(), once_per_model(evidence), strict=True
        )
        if counts
    ]
    classifier = HistGradientBoostingClassifier(max_depth=4, early_stopping=False, random_state=0)
    classifier.fit(*map(np.concatenate, zip(*examples, strict=True)))
    return np.asarray(
        classifier.decision_function(evidence.target.measures[over_rounds][evidence.suspects])
    )


def _until_lost(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
    """Ascent that lets go of a record once it is clearly wrong, or one would take all the step."""
    others = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
    return torch.nn.functional.softplus(logits.gather(1, labels[:, None])[:, 0] - others + 2)


def _active(evidence: Evidence) -> Floats:
    """The server ascends the loss of a few suspects at a time, and sends that model out. A client
    that holds one pulls its loss back down, further than the other clients do."""
    server = evidence.server
    assert server is not None
    engine, recipe = (
        server.models.engine,
        Recipe(lr=ASCENT_STEP, epochs=ASCENT_STEPS, batch_size=AT_A_TIME),
    )
    rows, scores = server.rows[evidence.suspects], []
    for number, own in enumerate(np.array_split(rows, -(-len(rows) // AT_A_TIME))):
        ascent = Task(server.models.before, own, recipe, number, _until_lost, normalised)
        (sent,) = engine.train([ascent])
        local = np.array([engine.margins(model, own) for model in server.send(sent, number)])
        losses = np.logaddexp(0, -local)
        others = (
            np.median(losses, 0) if len(local) > 1 else np.logaddexp(0, -engine.margins(sent, own))
        )
        scores.append(np.log(others + 1e-9) - np.log(losses.min(0) + 1e-9))
    return np.concatenate(scores)


NASR_PASSIVE = Attack(
    "nasr-passive",
    "training",
    "Nasr et al.: a server that studies the stored rounds",
    _passive,
    "white-box",
    ("shadows", "gradients", "history"),
    (over_rounds,),
)
NASR_ACTIVE = Attack(
    "nasr-active",
    "training",
    "Nasr et al.: a server that ascends the suspects' loss, in simulation",
    _active,
    "white-box",
    ("gradients", "server"),
)
