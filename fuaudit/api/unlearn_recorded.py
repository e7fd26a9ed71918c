"""`fuaudit unlearn` on a recording, where only the server takes part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fuaudit.api.arguments import in_memory
from fuaudit.api.erasure import Order, plan_erasure, request_on_record
from fuaudit.api.saving import save_after
from fuaudit.api.sources import function, read_named
from fuaudit.api.unlearn_result import UnlearnResult
from fuaudit.arrays import Rows
from fuaudit.audit.result import Accuracies
from fuaudit.data.requests import Request
from fuaudit.errors import InputError, Problems, some
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint, read_checkpoint
from fuaudit.models.loading import named_as
from fuaudit.models.naming import unwrapped
from fuaudit.models.specs import for_checkpoint
from fuaudit.models.state import State
from fuaudit.runs.folder import BEFORE, HISTORY
from fuaudit.runs.ledger import Ledger
from fuaudit.runs.recording import Recording
from fuaudit.runs.run import recipe_of
from fuaudit.settings import Settings
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.learner import Learner, Predictions
from fuaudit.simulation.engine.task import Recipe
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.history import Round, StoredHistory
from fuaudit.simulation.unlearners import UNLEARNERS
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need
from fuaudit.sources.detection.detect import ExternalPair, detect, records_for
from fuaudit.sources.detection.sets import join
from fuaudit.studies.costs import carry_out

AT_THE_SERVER = {Need.BEFORE, Need.GLOBALS, Need.UPDATES, Need.SERVER}


class WeightsAlone(Learner):
    """A network that cannot be run, for methods that only add up updates."""

    def load(self, checkpoint: Checkpoint) -> State:
        return checkpoint.tensors

    def predict(self, state: State, rows: Rows, shift: torch.Tensor | None = None) -> Predictions:
        return self.network.predict(state, rows, shift)

    def fingerprint(self, spare: Rows) -> str:
        return self.network.fingerprint(spare)


@dataclass(frozen=True)
class Renamed:
    """A history under the architecture's own names."""

    history: StoredHistory
    architecture: Architecture

    def __len__(self) -> int:
        return len(self.history)

    def __getitem__(self, number: int) -> Round:
        stored = self.history[number]
        return replace(stored, model=self._own(stored.model), updates=self._own(stored.updates))

    def _own(self, state: State) -> State:
        expected = self.architecture.template.state_dict(keep_vars=True)
        found = Checkpoint("the history", "", unwrapped("the history", state), "")
        return state and named_as(expected, found, self.architecture.saved_names)


def unlearn_recorded(
    folder: Path,
    order: Order,
    settings: Settings,
    arguments: Mapping[str, Any],
    device: torch.device,
) -> UnlearnResult:
    recording, ledger, method = Recording.read(folder), Ledger(folder), order.method
    _require(method, recording, folder)
    terms = [order.forget] if isinstance(order.forget, str) else [*order.forget]
    if terms or not ledger.entries:
        request = Request(terms, _clients(terms, recording), np.zeros(len(recording.sizes), int))
    else:
        request = request_on_record(ledger, order.is_experiment)
    erasure = plan_erasure(ledger, request, order)
    if len(gone := erasure.whole.rows) == len(recording.sizes):
        raise InputError("--forget: names every client, so no model would be left. Name fewer.")
    (path, _), now = order.destinations(ledger, erasure), erasure.rows
    history = StoredHistory(folder / HISTORY, recording.history_sha256, device)
    engine = _servers_engine(folder, method, settings, in_memory(arguments), device)

    # The server has none of the clients' records, so one number stands for each client's.
    clients = {client: np.array([client]) for client in range(len(recording.sizes))}
    server = np.arange(len(engine.records) if engine else 0)
    recipe = recipe_of(settings.training) if settings.training.lr else Recipe()
    federation = Federation(clients, recipe, len(history) - 1, settings.training.seed, 1, server)
    seen = Renamed(history, engine.architecture) if engine else history
    before = seen[len(seen) - 1].model
    deletion = Deletion(engine or WeightsAlone(), federation, gone, before, seen, federation.seed)
    outcome = carry_out(method, deletion)

    after = engine.architecture.as_saved(outcome.after) if engine else outcome.after
    recording.write(folder)  # In the format that has the entry's form.
    stages = {"before": before, "after": outcome.after}
    return UnlearnResult(
        method=method.label,
        settings=method.settings(),
        before=erasure.start,
        after=path,
        sha256=save_after(ledger, path, after, erasure.origin(method)),
        forgotten=recording.record_count(now),
        holders=len(now),
        accuracy={
            name: Accuracies(forget=None, retain=None, test=engine.utility(state, server))
            for name, state in stages.items()
            if engine
        },
        seconds=outcome.seconds,
        history_remains=True,
        request=request.terms,
        is_experiment=order.is_experiment,
        is_recorded=True,
    )


def _require(method: Unlearner, recording: Recording, folder: Path) -> None:
    own = "Unlearn in your own federation, and audit its model with `fuaudit attack`."
    if recording.is_purged or recording.obstacle:
        cause = "it was purged" if recording.is_purged else recording.obstacle
        raise InputError(f"{folder}: the history cannot take a client out, since {cause}. {own}")
    if lacking := sorted(method.needs - AT_THE_SERVER):
        able = [name for name, kind in UNLEARNERS.items() if kind.needs <= AT_THE_SERVER]
        raise InputError(
            f"{method.label} needs what a recording lacks: {some(lacking)}. Here you can use "
            f"{some(able)}. Or else: {own}"
        )


def _clients(terms: Sequence[str], recording: Recording) -> Rows:
    numbers = {f"client:{name}": number for number, name in enumerate(recording.sizes)}
    asked = [
        f"{kind.lower()}:{name.strip()}" for kind, _, name in (t.partition(":") for t in terms)
    ]
    if not terms or any(term not in numbers for term in asked):
        raise InputError(
            f"--forget: a recording can only lose whole clients. Choose from: {some(numbers, 40)}."
        )
    return np.unique([numbers[term] for term in asked])


def _servers_engine(
    folder: Path,
    method: Unlearner,
    settings: Settings,
    held: Mapping[str, Any],
    device: torch.device,
) -> Engine | None:
    source = held.get("data", settings.data.given().get("source"))
    if Need.SERVER in method.needs and (source is None or not settings.training.lr):
        raise InputError(
            f"{method.label} trains on the server's own records. Give those as --data, and the "
            "clients' learning rate as --lr."
        )
    if source is None:
        return None
    before, problems = read_checkpoint(folder / BEFORE, settings.model.weights_key), Problems()
    sets = join({"shadow": read_named(source, settings.data.label, "the data")}, settings.data.drop)
    model = held.get("model", settings.model.name)
    architectures = for_checkpoint(model, before, settings.model.activation)
    transform = function(held.get("transform", settings.data.transform))
    pair = ExternalPair(before, before, architectures, sets, None, transform, None)
    trial, _ = detect(pair, settings, device, problems)
    problems.raise_any()
    return Engine(trial.architecture, records_for(trial, sets), device)
