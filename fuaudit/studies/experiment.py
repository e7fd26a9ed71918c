"""A trained federation and one request, for any method to serve."""

from dataclasses import dataclass, replace

import numpy as np

from fuaudit import progress
from fuaudit.data.requests import Request
from fuaudit.errors import InputError
from fuaudit.models.state import State
from fuaudit.runs.run import Run
from fuaudit.scoring.case import Case
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.history import History, Level, MemoryHistory
from fuaudit.simulation.unlearners.deletion import Deletion
from fuaudit.sources.run import case_in


@dataclass(frozen=True)
class Experiment:
    case: Case
    learner: Learner
    federation: Federation
    before: State
    history: History

    def deletion(self, seed: int) -> Deletion:
        return Deletion(
            self.learner, self.federation, self.case.sets.forget, self.before, self.history, seed
        )


def experiment_in(run: Run, request: Request, group: str | None = None) -> Experiment:
    if np.isin(request.rows, run.erased).all():
        raise InputError(f"{run.data.name}: no longer has these records. Give another --forget.")
    before, federation = run.before(), run.federation.without(run.erased)
    case = case_in(run, request, [before] * 2, federation, group)
    return Experiment(case, run.learner, federation, before, run.history)


def trained_apart(
    run: Run, request: Request, group: str | None, level: Level, seed: int | None = None
) -> Experiment:
    """For a run that has no files of its own."""
    federation, history = run.federation.without(run.erased), MemoryHistory(level)
    federation = federation if seed is None else replace(federation, seed=seed)
    with progress.stage("Training another federation", len(federation.rows) * federation.epochs):
        (before,) = run.learner.run([federation.trained(run.learner, history)])
    case = replace(case_in(run, request, [before] * 2, federation, group), history=None)
    return Experiment(case, run.learner, federation, before, history)
