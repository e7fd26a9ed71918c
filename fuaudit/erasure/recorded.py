"""Serving a request in a recording, where only the server takes part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fuaudit.arrays import Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.audit.result import Accuracies
from fuaudit.data.named import function, read_named
from fuaudit.data.requests import Request
from fuaudit.erasure.plan import Order, plan_erasure
from fuaudit.erasure.result import UnlearnResult
from fuaudit.erasure.saving import save_after
from fuaudit.errors import InputError, Problems, some
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint, read_checkpoint
from fuaudit.models.loading import named_as
from fuaudit.models.naming import unwrapped
from fuaudit.models.specs import for_checkpoint
from fuaudit.models.state import State
from fuaudit.runs.folder import BEFORE, HISTORY
from fuaudit.runs.ledger import Ledger
from fuaudit.runs.opening import request_on_record, terms_of
from fuaudit.runs.recording import Recording
from fuaudit.runs.run import recipe_of
from fuaudit.settings import Settings
from fuaudit.simulation.costs import carry_out
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.learner import Learner, not_a_network
from fuaudit.simulation.engine.task import Recipe
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.history import Round, StoredHistory
from fuaudit.simulation.unlearners import UNLEARNERS
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Need
from fuaudit.sources.detection.detect import ExternalPair, detect, records_for
from fuaudit.sources.detection.sets import join

AT_THE_SERVER = {Need.BEFORE, Need.GLOBALS, Need.UPDATES, Need.SERVER}


class WeightsAlone(Learner):
    """A network that cannot be run, for methods that only add up updates."""

    def load(self, checkpoint: Checkpoint) -> State:
        return checkpoint.tensors

    def predict(self, state: State, rows: Rows, shift: torch.Tensor | None = None) -> Predictions:
        raise not_a_network("known only by its weights")

    def fingerprint(self, spare: Rows) -> str:
        return ""


@dataclass(frozen=True, kw_only=True)
class RecordedDeletion(Deletion):
    """The server has none of the clients' records, and knows only who leaves and who stays."""

    leaving: list[int]
    clients: int

    @property
    def holders(self) -> list[int]:
        return self.leaving

    @property
    def staying(self) -> set[int]:
        return {*range(self.clients)} - {*self.leaving}


@dataclass(frozen=True)
class Renamed:
    """A history under the architecture's own names."""

    history: StoredHistory
    architecture: Architecture

    def __len__(self) -> int:
        return len(self.history)

    def __getitem__(self, number: int) -> Round:
        stored = self.history[number]
        return replace(
            stored, model=self._renamed(stored.model), updates=self._renamed(stored.updates)
        )

    def _renamed(self, state: State) -> State:
        expected = self.architecture.template.state_dict(keep_vars=True)
        found = Checkpoint("the history", "", unwrapped("the history", state), "")
        return state and named_as(expected, found, self.architecture.saved_names)


def unlearn_recorded(order: Order) -> UnlearnResult:
    folder, settings = order.arguments.folder, order.arguments.settings
    device = resolve_device(order.arguments.device)
    recording, ledger, method = Recording.read(folder), Ledger(folder), order.method
    _require(method, recording, folder)
    if (terms := terms_of(order.arguments)) or not ledger.entries:
        request = Request(terms, _clients(terms, recording), np.zeros(len(recording.sizes), int))
    else:
        request = request_on_record(ledger, order.is_experiment)
    erasure = plan_erasure(ledger, request, order)
    if len(gone := erasure.whole.rows) == len(recording.sizes):
        raise InputError("--forget: names every client, so no model would be left. Name fewer.")
    (path, _), now = order.destinations(ledger, erasure), erasure.rows
    history = StoredHistory(folder / HISTORY, recording.history_sha256, device)
    engine = _servers_engine(folder, method, settings, order.arguments.objects, device)

    server = np.arange(len(engine.records) if engine else 0)
    recipe = recipe_of(settings.training) if settings.training.lr else Recipe()
    federation = Federation({}, recipe, len(history) - 1, settings.training.seed, 1, server)
    seen = Renamed(history, engine.architecture) if engine else history
    before = seen[len(seen) - 1].model
    learner = engine or WeightsAlone()
    deletion = RecordedDeletion(
        learner,
        federation,
        gone[:0],
        before,
        seen,
        federation.seed,
        leaving=gone.tolist(),
        clients=len(recording.sizes),
    )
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
        folder=folder,
        request=request.terms,
        is_experiment=order.is_experiment,
        is_recorded=True,
    )


def _require(method: Unlearner, recording: Recording, folder: Path) -> None:
    remedy = "Unlearn in your own federation, and audit its model with `fuaudit attack`."
    if recording.is_purged or recording.obstacle:
        cause = "it was purged" if recording.is_purged else recording.obstacle
        raise InputError(f"{folder}: the history cannot take a client out, since {cause}. {remedy}")
    if lacking := sorted(method.needs - AT_THE_SERVER):
        able = [name for name, kind in UNLEARNERS.items() if kind.needs <= AT_THE_SERVER]
        raise InputError(
            f"{method.label} needs what a recording lacks: {some(lacking)}. Here you can use "
            f"{some(able)}. Or else: {remedy}"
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
