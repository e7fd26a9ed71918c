"""Fitting what the user did not say of the training, so that shadows resemble the before model."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.data.matching import draw_alike
from fuaudit.models.state import State
from fuaudit.references.cache import Cache
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine import budget
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.keys import holds_code, key_of
from fuaudit.simulation.engine.task import OptimizerName, Recipe, Task
from fuaudit.simulation.federated.fedavg import Federation, fedavg

LADDER = (1, 2, 3, 4, 6, 8, 11, 15, 20, 28, 40, 56, 80, 110, 150, 200, 300)
USUAL_EPOCHS = 20
QUANTILES = (0.02, 0.05, 0.1, 0.25, 0.5, 0.75)
SAMPLE = 1000
FITTING_SHARE = 0.4
CLOSE_ENOUGH = 0.08
# Between two recipes that fit alike, the shorter makes every shadow cheaper.
COST_PER_DOUBLING = 0.01
# Optimiser, rate and momentum.
Start = tuple[OptimizerName, float, float]
FROM_SCRATCH: list[Start] = [
    ("adam", 1e-3, 0),
    ("sgd", 0.1, 0),
    ("sgd", 0.05, 0.9),
    ("adam", 6e-3, 0),
]
FROM_SCRATCH += [("sgd", 0.01, 0.9), ("adam", 2e-4, 0), ("sgd", 0.4, 0)]
FINE_TUNING: list[Start] = [("adam", 1e-4, 0), ("sgd", 0.003, 0.9), ("adam", 1e-3, 0)]


class Found(NamedTuple):
    """The outcome of a search, as the cache keeps it."""

    candidate: int
    length: int
    rows: Rows


class Fit(NamedTuple):
    distance: float
    federation: Federation


@dataclass(frozen=True)
class Likeness:
    """How the before model scores records that it saw and records that it did not."""

    engine: Engine
    seen: Rows
    unseen: Rows
    seen_margins: Floats
    unseen_margins: Floats
    trust: float
    """How much the seen records count: little where they are few."""

    @classmethod
    def of(cls, engine: Engine, before: State, seen: Rows, unseen: Rows) -> "Likeness":
        trust = len(seen[:SAMPLE]) / (len(seen[:SAMPLE]) + 50)
        seen, unseen = (seen if len(seen) else unseen)[:SAMPLE], unseen[:SAMPLE]
        seen_margins, unseen_margins = (engine.margins(before, rows) for rows in (seen, unseen))
        return cls(engine, seen, unseen, seen_margins, unseen_margins, trust)

    def compare(self, model: State, trained: Rows) -> tuple[float, bool]:
        """A distance, and whether it fits its `trained` records as tightly as the before model."""
        seen, unseen = (self.engine.margins(model, rows) for rows in (trained, self.unseen))
        if not (np.isfinite(seen).all() and np.isfinite(unseen).all() and unseen.std() > 0):
            return math.inf, True
        seen_gap, unseen_gap = (
            np.arcsinh(np.quantile(ours, QUANTILES)) - np.arcsinh(np.quantile(theirs, QUANTILES))
            for ours, theirs in ((seen, self.seen_margins), (unseen, self.unseen_margins))
        )
        unlike = 1 - np.corrcoef(unseen, self.unseen_margins)[0, 1]
        distance = self.trust * np.abs(seen_gap).mean() + np.abs(unseen_gap).mean() + unlike
        return float(distance), bool(seen_gap.mean() > 0)


def recipes(given: Mapping[str, Any], federated: bool, fine_tuned: bool) -> Iterator[Recipe]:
    """The recipes worth a try. What was given is never changed."""
    fields = {key: value for key, value in given.items() if key in Recipe.__dataclass_fields__}
    optimizer = given.get("optimizer", "sgd" if given.get("momentum") else None)
    kinds = [
        k for k in (FINE_TUNING if fine_tuned else FROM_SCRATCH) if k[0] in (optimizer or k[0])
    ]
    fixed = "epochs" in given and ("rounds" in given or not federated)
    sizes = (64, 32, 128) if fixed and "lr" in given else (64,)
    epochs = (1, 2, 5) if federated and "rounds" in given else (1,)
    found = (
        replace(Recipe(name, lr, momentum, epochs=count, batch_size=size), **fields)
        for size, count, (name, lr, momentum) in product(sizes, epochs, kinds)
    )
    return iter(dict.fromkeys(found))


def fit_recipe(
    likeness: Likeness,
    base: Federation,
    candidates: list[Recipe],
    ladder: str | None,
    shrink: bool,
    cache: Cache | None,
) -> Federation:
    """`ladder` names the unknown length, `epochs` or `rounds`. `shrink` tries fewer records."""
    if len(candidates) == 1 and not ladder and not shrink:
        return replace(base, recipe=candidates[0])
    engine, key = likeness.engine, ""
    if cache and not holds_code(candidates):
        searched = vars(likeness) | {"engine": None}, base, candidates, ladder, shrink
        key = key_of(engine.fingerprint(likeness.unseen), *searched)
    if not (found := key and cache and cache.get(key, Found)):
        best = _search(likeness, base, candidates, ladder, shrink)
        as_long = [replace(recipe, epochs=best.recipe.epochs) for recipe in candidates]
        index = (as_long if ladder == "epochs" else candidates).index(best.recipe)
        found = Found(index, int(_length(best, ladder)), best.rows)
        if key and cache and budget.seconds_left(FITTING_SHARE):
            cache.put(key, found)
    fitted = _lasting(replace(base, recipe=candidates[found.candidate]), ladder, found.length)
    return fitted.without(np.setdiff1d(base.rows, found.rows))


def _search(
    likeness: Likeness, base: Federation, candidates: list[Recipe], ladder: str | None, shrink: bool
) -> Federation:
    best = Fit(math.inf, replace(base, recipe=candidates[0]))
    longest = LADDER[-1]
    for number, recipe in enumerate(candidates, 1):
        fit = _climb(likeness, replace(base, recipe=recipe), ladder, longest, f"recipe {number}")
        if fit.distance < best.distance:
            best = fit
            longest = min(longest, 3 * math.ceil(_length(fit.federation, ladder)) + 2)
        if best.distance < CLOSE_ENOUGH:
            break
    while shrink and min(map(len, best.federation.clients.values())) >= 200:
        halves = {client: rows[::2] for client, rows in best.federation.clients.items()}
        smaller = replace(best.federation, clients=halves)
        fit = _climb(likeness, smaller, ladder, LADDER[-1], f"{len(smaller.rows):,} records")
        if not fit.distance < best.distance:
            break
        best = fit
    return best.federation


def _length(federation: Federation, ladder: str | None) -> float:
    return federation.rounds if ladder == "rounds" else federation.recipe.epochs


def _lasting(federation: Federation, ladder: str | None, length: int) -> Federation:
    if ladder == "epochs":
        return replace(federation, recipe=replace(federation.recipe, epochs=length))
    return replace(federation, rounds=length) if ladder else federation


def _climb(
    likeness: Likeness, federation: Federation, ladder: str | None, longest: int, what: str
) -> Fit:
    """Trains one model up the ladder, until it has passed the before model."""
    engine, labels = likeness.engine, likeness.engine.records.y.cpu().numpy()
    rng = generator(federation.seed, "fit")
    trained = draw_alike(federation.rows, likeness.seen, labels, SAMPLE, rng)
    trained = trained if len(trained) else federation.rows[:SAMPLE]
    model, best, done = engine.initial(federation.initial_seed), Fit(math.inf, federation), 0
    rungs = [rung for rung in LADDER if rung <= longest] if ladder else [1]
    most = len(federation.rows) * _lasting(federation, ladder, rungs[-1]).epochs
    with progress.stage(f"Fitting the training: {what}", most):
        for rung in rungs:
            if not budget.seconds_left(FITTING_SHARE):
                break
            leg = replace(
                _lasting(federation, ladder, rung - done), seed=derive(federation.seed, rung)
            )
            (model,), done = engine.run([fedavg(leg, model)]), rung
            distance, passed = likeness.compare(model, trained)
            distance += COST_PER_DOUBLING * math.log2(rung)
            if distance < best.distance:
                best = Fit(distance, _lasting(federation, ladder, rung))
            elif passed or rung >= 4 * _length(best.federation, ladder) + 8:
                break
    return best


def seconds_per_record(engine: Engine, rows: Rows, recipe: Recipe) -> float:
    """Times a few steps of a stack, more of them until the clock can be trusted."""
    start, count = engine.initial(0), 4
    recipe = replace(recipe, epochs=1, trainer=None)
    while True:
        tasks = [Task(start, np.resize(rows, count), recipe, 0)] * min(8, engine.strategy.height)
        started = time.perf_counter()
        engine.train(tasks)
        if (seconds := time.perf_counter() - started) > 0.02 and (count > 100 or seconds > 2):
            return seconds / (count * len(tasks))
        count *= 4
