"""`fuaudit verifi`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from fuaudit import progress
from fuaudit.api.arguments import TrainArguments, settings_for
from fuaudit.api.run_pair import arena_in
from fuaudit.api.runs import request_in, run_in, seed_for, situation_of
from fuaudit.api.train import train_if_new
from fuaudit.errors import InputError, pick
from fuaudit.files import PathLike
from fuaudit.simulation.unlearners import Method, create_unlearner
from fuaudit.studies.markers import MARKERS
from fuaudit.studies.result import VerifiResult
from fuaudit.studies.verifi import verify


def verifi(
    method: Method,
    *,
    marker: str = "backdoor",
    forget: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    dir: PathLike = ".",
    device: str = "auto",
    force: bool = False,
    **arguments: Unpack[TrainArguments],
) -> VerifiResult:
    """Rehearse a client's departure with VeriFi's marking and checking. The run is not changed."""
    folder = Path(dir)
    found = settings_for(folder, config, arguments)
    unlearner = create_unlearner(method, settings, found.methods)
    pick(MARKERS, marker, "marker")
    run = run_in(folder, found, arguments, config, device, force, unlearner)
    seed = seed_for(run, arguments)
    request = request_in(run, forget or found.data.forget, seed, unlearner.selects(run.data))
    situation = situation_of(run, request.rows)
    situation.require(unlearner)
    if len(np.unique(run.split.client[request.rows])) > 1:
        raise InputError(
            "verifi marks one client's records. Give --forget client:N, or narrow that."
        )
    train_if_new(run, force)
    work = (
        1.6 * len(run.federation.rows) * (run.federation.epochs + unlearner.epochs(run.federation))
    )
    with progress.stage("Marking, unlearning and checking", work):
        return verify(arena_in(run, request), unlearner, marker, seed)
