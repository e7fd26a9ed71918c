import numpy as np
import pandas as pd
import pytest

from fuaudit.arguments import Arguments
from fuaudit.runs.training import plan_run
from fuaudit.simulation.federated.history import MemoryHistory
from fuaudit.simulation.unlearners.deletion import Deletion


@pytest.fixture(scope="session")
def ratings():
    """Four kinds of user, each with its own part of 400 items. The first user is the busiest."""
    rng, rows = np.random.default_rng(0), []
    for user in range(80):
        liking = np.where(np.arange(400) % 4 == user % 4, 30.0, 1.0)
        items = rng.choice(400, 40 if user else 160, replace=False, p=liking / liking.sum())
        rows += [(user + 1, item, 4.0) for item in items]
    return pd.DataFrame(rows, columns=["userId", "movieId", "rating"])


@pytest.fixture(scope="session")
def triples():
    """Each relation links one clan to another, and holds for half of those pairs."""
    rng = np.random.default_rng(0)
    rows = [
        (f"p{head}", f"r{step}", f"p{tail}")
        for head in range(64)
        for step in range(8)
        for tail in range(64)
        if (tail - head) % 8 == step and rng.random() < 0.5
    ]
    return pd.DataFrame(rows, columns=["Head", "Relation", "Tail"])


@pytest.fixture
def federation_of():
    """Trains in memory. Gives the run, its model, and a deletion for any rows."""

    def build(**arguments):
        run, history = plan_run(Arguments.of(arguments | {"dir": "none"})), MemoryHistory("none")
        (before,) = run.learner.run([run.federation.trained(run.learner, history)])

        def deleting(rows, method, seed=0):
            deletion = Deletion(run.learner, run.federation, rows, before, history, seed)
            return deletion.limited_to(method.needs)

        return run, before, deleting

    return build
