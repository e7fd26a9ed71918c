"""VeriFi (Gao et al. 2022): the client marks, the server unlearns, the client checks.

Marking changes training, so this rehearses a method on a copy of the run. Marks also fade by
themselves, so a control has the client simply leave.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from fuaudit import progress
from fuaudit.arguments import Arguments
from fuaudit.arrays import Floats, Rows
from fuaudit.audit.intervals import mean
from fuaudit.data.records import Records
from fuaudit.errors import InputError, pick
from fuaudit.models.state import State
from fuaudit.runs.opening import request_in, run_in, seed_for, situation_of, terms_of
from fuaudit.runs.training import train_if_new
from fuaudit.seeds import derive, generator
from fuaudit.simulation.costs import carry_out
from fuaudit.simulation.engine.engine import Engine, engine_of
from fuaudit.simulation.engine.task import Task
from fuaudit.simulation.federated.fedavg import Federation, Scheme, fedavg
from fuaudit.simulation.federated.history import Level, MemoryHistory
from fuaudit.simulation.unlearners import Method, create_unlearner
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion
from fuaudit.simulation.unlearners.retrain import Retrain
from fuaudit.studies.experiment import Experiment, experiment_in
from fuaudit.studies.markers import MARKERS, Client
from fuaudit.studies.result import MarkerReading, VerifiResult

MARKING_ROUNDS, CHECKING_ROUNDS = 10, 3
MARKER_SHARE = 0.5
"""Markers are repeated until they are this many for each of the client's records."""
WEAKEST_MARK, LEFT = 0.1, 0.5


def rehearse(
    method: Method, settings: Mapping[str, object] | None, marker: str, arguments: Arguments
) -> VerifiResult:
    unlearner = create_unlearner(method, settings, arguments.found.methods)
    pick(MARKERS, marker, "marker")
    run = run_in(arguments, unlearner)
    seed = seed_for(run, arguments)
    request = request_in(run, terms_of(arguments), seed, unlearner.selects(run.data))
    situation_of(run, request.rows).require(unlearner)
    if len(np.unique(run.split.client[request.rows])) > 1:
        raise InputError(
            "verifi marks one client's records. Give --forget client:N, or narrow that."
        )
    train_if_new(run, arguments.force)
    epochs = run.federation.epochs + unlearner.epochs(run.federation)
    with progress.stage(
        "Marking, unlearning and checking", 1.6 * len(run.federation.rows) * epochs
    ):
        return _verify(experiment_in(run, request), unlearner, marker, seed)


def _verify(experiment: Experiment, method: Unlearner, marker: str, seed: int) -> VerifiResult:
    sets, rng = experiment.case.sets, generator(seed, "markers")
    rows = rng.permutation(sets.forget), rng.permutation(sets.holdout)
    taught, checked = MARKERS[marker](
        Client(engine_of(experiment.learner), experiment.before, experiment.history, *rows)
    )
    if not len(taught) or not len(checked):
        raise InputError(
            f"--marker {marker}: the client has no records to make one of. Use another."
        )
    engine, federation, forget = _with_markers(experiment, taught)
    level: Level = method.history_level if len(experiment.history) else "none"
    history = MemoryHistory(level, experiment.history)
    # A scheme's groups train apart, which only training from the start can keep to.
    if federation.scheme == Scheme():
        marking = fedavg(federation, experiment.before, history, experiment.federation.rounds + 1)
    else:
        marking = federation.trained(engine, history := MemoryHistory("none"))
    (marked,) = engine.run([marking])

    deletion = Deletion(engine, federation, forget, marked, history, seed)
    after = carry_out(method, deletion).after
    retrained = carry_out(Retrain(), replace(deletion, seed=derive(seed, "never met"))).after
    onwards = replace(
        federation.without(forget), rounds=CHECKING_ROUNDS, seed=derive(seed, "check")
    )
    tracks = MemoryHistory("globals"), MemoryHistory("globals")
    engine.run([fedavg(onwards, *start) for start in zip((after, marked), tracks, strict=True)])

    def losses(model: State) -> Floats:
        return engine.on(checked).predict(model, np.arange(len(checked))).losses

    floor = np.exp(-losses(retrained))
    mark = np.exp(-losses(marked)) - floor

    def reading(model: State) -> MarkerReading:
        loss = losses(model)
        return MarkerReading(
            accuracy=engine.on(checked).utility(model, np.arange(len(checked))),
            loss=loss.mean(),
            loss_variance=loss.var(),
            strength=(np.exp(-loss) - floor).mean() / max(mark.mean(), 1e-9),
        )

    unlearned, left_alone = ([reading(seen.model) for seen in track.rounds] for track in tracks)
    has_taken = mark.mean() > WEAKEST_MARK and mean(mark.tolist()).low > 0
    finding, reason = _finding(has_taken, unlearned, left_alone)
    models = {"marked": marked, "unlearned": after, "retrained": retrained}
    return VerifiResult(
        method=method.label,
        marker=marker,
        markers=len(checked),
        finding=finding,
        reason=reason,
        marked=reading(marked),
        retrained=reading(retrained),
        unlearned=unlearned,
        left_alone=left_alone,
        test_accuracy={name: engine.utility(model, sets.holdout) for name, model in models.items()},
    )


def _with_markers(experiment: Experiment, markers: Records) -> tuple[Engine, Federation, Rows]:
    """The federation for some more rounds, in which the client also trains on its markers."""
    engine, forget, records = (
        engine_of(experiment.learner),
        experiment.case.sets.forget,
        experiment.learner.records,
    )
    holder, rounds = int(experiment.case.sets.client_of[forget[0]]), experiment.federation.rounds
    copies = np.resize(
        np.arange(len(markers)), max(len(markers), round(MARKER_SHARE * len(forget)))
    )
    extended = Records(
        torch.cat([records.x, markers.x[copies]]),
        torch.cat([records.y, markers.y[copies]]),
        records.source,
    )
    plain = experiment.federation.clients[holder]
    rows = np.concatenate([plain, len(records) + np.arange(len(copies))])

    def unmarked_until_now(task: Task, number: int, client: int) -> Task:
        return replace(task, rows=plain) if client == holder and number <= rounds else task

    federation = replace(
        experiment.federation,
        clients={**experiment.federation.clients, holder: rows},
        rounds=rounds + MARKING_ROUNDS,
        local_rule=unmarked_until_now,
    )
    return engine.on(extended), federation, np.concatenate([forget, rows[len(plain) :]])


def _finding(
    has_taken: bool, unlearned: list[MarkerReading], left_alone: list[MarkerReading]
) -> tuple[Literal["removed", "remains", "inconclusive"], str]:
    left, unaided = max(reading.strength for reading in unlearned), left_alone[-1].strength
    if not has_taken:
        return "inconclusive", "The mark did not take. Try another --marker."
    figures = (
        f"{max(left, 0):.0%} of the mark shows after unlearning, and {max(unaided, 0):.0%} if the "
        "client just leaves."
    )
    if left > LEFT:
        return "remains", figures
    if left > LEFT * unaided or unaided < WEAKEST_MARK:
        return "inconclusive", f"{figures} That is too alike to credit the method."
    return "removed", figures
