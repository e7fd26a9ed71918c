"""VeriFi's markers (Gao et al. 2022): records by which a client can recognise its mark."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from fuaudit.arrays import Rows
from fuaudit.data.records import Records
from fuaudit.errors import InputError
from fuaudit.models.state import State
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.federated.history import History, rounds_of

SHARE = 0.1
BOUNDARY_GAP, BOUNDARY_STEPS = 0.1, 200
TRIGGER_SIDE, TRIGGER_VALUES = 7, 4


@dataclass(frozen=True)
class Client:
    """The departing client, before it marks."""

    engine: Engine
    model: State
    history: History
    rows: Rows
    """In a random order."""
    unseen: Rows

    @property
    def wanted(self) -> int:
        return max(1, round(SHARE * len(self.rows)))

    def records(self, rows: Rows) -> Records:
        return Records(self.engine.records.x[rows], self.engine.records.y[rows])

    def losses(self, model: State) -> np.ndarray:
        return self.engine.predict(model, self.rows).losses


Markers = tuple[Records, Records]
"""Those that the client trains on, and those that it checks."""


def forgettable(client: Client) -> Markers:
    """The records whose loss varied most over the later rounds."""
    if len(client.history) < 4:
        raise InputError("--marker forgettable: needs a history of 3 rounds or more. Use another.")
    losses = [client.losses(stored.model) for _, stored in rounds_of(client.history)]
    variance = np.var(losses[len(losses) // 2 :], axis=0)
    chosen = client.records(client.rows[np.argsort(-variance)[: client.wanted]])
    return chosen, chosen


def erroneous(client: Client) -> Markers:
    """The commonest class among the worst-fitted records, relabelled as what it is taken for."""
    worst = client.rows[np.argsort(-client.losses(client.model))[: client.wanted]]
    labels = client.engine.labels(worst)
    label = np.bincount(labels).argmax()
    logits = client.engine.logits(client.model, worst[labels == label])
    logits[:, label] = -np.inf
    chosen = client.records(worst[labels == label])
    marked = Records(
        chosen.x, torch.full_like(chosen.y, int(np.bincount(logits.argmax(1)).argmax()))
    )
    return marked, marked


def backdoor(client: Client) -> Markers:
    """A trigger that means the client's rarest class. It is checked on unseen records."""
    engine = client.engine
    target = int(
        engine.records.y[client.rows].bincount(minlength=int(engine.records.y.max()) + 1).argmin()
    )

    def triggered(rows: Rows, most: int) -> Records:
        clean = client.records(rows[engine.labels(rows) != target][:most])
        x = _with_trigger(clean.x, engine.records.x[client.rows])
        return Records(x, torch.full_like(clean.y, target))

    return triggered(client.rows, 3 * client.wanted), triggered(client.unseen, 1000)


def _with_trigger(x: Tensor, usual: Tensor) -> Tensor:
    x = x.clone()
    if not x.is_floating_point():
        x.view(len(x), -1)[:, :TRIGGER_VALUES] = usual.max()
    elif x.ndim == 4:
        side = max(2, x.shape[3] // TRIGGER_SIDE)
        x[..., -side:, -side:] = usual.max()
    else:
        quietest = usual.flatten(1).std(0).argsort(stable=True)[:TRIGGER_VALUES]
        x.view(len(x), -1)[:, quietest] = usual.abs().flatten(1).amax(1).median()
    return x


@torch.enable_grad()
def boundary(client: Client) -> Markers:
    """Records nudged until the model wavers between two classes. They keep their true labels."""
    clean, module = client.records(client.rows[: client.wanted]), client.engine.module.eval()
    if not clean.x.is_floating_point():
        raise InputError("--marker boundary: cannot nudge words. Use another.")
    x = clean.x.clone()
    is_true = nn.functional.one_hot(clean.y, int(client.engine.records.y.max()) + 1) > 0
    for _ in range(BOUNDARY_STEPS):
        logits = functional_call(module, client.model, (x.requires_grad_(),), tie_weights=False)
        runner_up = logits.masked_fill(is_true, -torch.inf).argmax(1, keepdim=True)
        pair = torch.cat([clean.y[:, None], runner_up], 1)
        lead, chances = logits.gather(1, pair).diff(dim=1)[:, 0], logits.softmax(1).gather(1, pair)
        is_far = chances.diff(dim=1)[:, 0].abs() >= BOUNDARY_GAP
        if not is_far.any():
            break
        (slope,) = torch.autograd.grad(lead.sum(), x)
        # Half of Newton's step towards a tie.
        step = is_far * lead.detach() / (2 * slope.flatten(1).square().sum(1) + 1e-12)
        x = x.detach() - (step[:, None] * slope.flatten(1)).view(x.shape)
    marked = Records(x.detach(), clean.y)
    return marked, marked


MARKERS: dict[str, Callable[[Client], Markers]] = {
    make.__name__: make for make in (backdoor, erroneous, forgettable, boundary)
}
