"""Lots: the fewest shadow jobs that can be scored by themselves. A lot turns into plain arrays,
which hold no weights, and is what workers are sent and what the cache keeps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from fuaudit.attacks.evidence import Online, Outputs, Pair
from fuaudit.attacks.references import References
from fuaudit.audit.class_influence import ClassView
from fuaudit.audit.observations import Observer, Shadows, distances
from fuaudit.audit.shadows import (
    MOST_AFTERS,
    ShadowJob,
    Trained,
    plan_online,
    plan_pairs,
    plan_references,
    run_jobs,
)
from fuaudit.references.cache import Arrays
from fuaudit.simulation.engine.learner import Predictions
from fuaudit.simulation.engine.precision import fast_products, reduced_on

FEWEST_CLASS_REFERENCES = 3
UNSEEN = 2000
Purpose = Literal["pairs", "classes", "online"]


@dataclass(frozen=True)
class Lot:
    purpose: Purpose
    jobs: tuple[ShadowJob, ...]
    also: Literal["", "borrowed", "alone"] = ""
    """Other pairs than its jobs make: the first job's model as a retraining of the second's, or
    each model with itself, for attacks on one model."""

    @property
    def models(self) -> int:
        return sum(job.models for job in self.jobs)

    @property
    def work(self) -> float:
        return sum(job.work for job in self.jobs)


def plan_lots(observer: Observer, models: int) -> Iterator[Lot]:
    """For that many shadow models. Those for more begin with the same lots."""
    case, sample, seed, needs = observer.case, observer.sample, observer.seed, observer.lineup.needs
    unlearn = "online-unlearned" in needs
    online = models // 2 // (1 + unlearn) * ("online" in needs)
    left = models - online * (1 + unlearn)
    for_classes = left // 2 if len(case.deleted_classes) else 0
    for_classes *= for_classes >= FEWEST_CLASS_REFERENCES
    left -= for_classes
    is_alone = observer.lineup.deletion is None
    pairing = replace(case, unlearners=[], rivals=[]) if is_alone else case
    jobs = plan_pairs(pairing, sample.rows[sample.panel], left, seed)
    # Where the method is unknown, one job's model stands for the next one's, retrained.
    borrows = len(case.unlearners) != 1 or left <= 2
    for first, couple in enumerate(iter(lambda: tuple(islice(jobs, 2)), ())):
        own = tuple(replace(job, records_history="history" in needs) for job in couple)
        if 2 * first >= MOST_AFTERS:
            yield Lot("pairs", own)
        else:
            yield Lot("pairs", own, "alone" if is_alone else "borrowed" if borrows else "")
    for job in plan_references(case, for_classes, seed):
        yield Lot("classes", (job,))
    for job in plan_online(case, observer.online_suspects, online, unlearn, seed):
        yield Lot("online", (job,))


def score_lots(observer: Observer, lots: Sequence[Lot]) -> list[Arrays]:
    """Their jobs train together. Jobs start afresh each time, so a failed try leaves no trace."""

    def scored(apart: bool) -> list[Arrays]:
        with fast_products():
            trained = _trained(observer, [job for lot in lots for job in lot.jobs], apart)
            return [_scored(observer, lot, islice(trained, len(lot.jobs))) for lot in lots]

    try:
        return observer.case.learner.within_memory(lambda: scored(False))
    except Exception:
        # One rival's failure must take no other with it.
        if not observer.case.rivals:
            raise
    return observer.case.learner.within_memory(lambda: scored(True))


def _trained(observer: Observer, jobs: Sequence[ShadowJob], apart: bool) -> Iterator[Trained]:
    results = run_jobs(observer.case.learner, jobs, apart)
    for _ in jobs:
        with reduced_on(observer.case.learner.device):
            trained = next(results)
        yield trained


def _scored(observer: Observer, lot: Lot, results: Iterable[Trained]) -> Arrays:
    if lot.purpose == "pairs":
        return _scored_pairs(observer, lot, results)
    (trained,) = results
    if lot.purpose == "classes":
        views = observer.view_class(trained.before)
        margins = {f"margins/{at}": view.margins for at, view in enumerate(views)}
        return margins | {"relearnt": np.array([view.relearnt for view in views])}
    rows, learner = observer.online_suspects, observer.case.learner
    return {
        "trained": np.isin(rows, lot.jobs[0].decoys),
        "before": learner.margins(trained.before, rows),
        "after": np.array([learner.margins(state, rows) for state in trained.afters]),
    }


def _scored_pairs(observer: Observer, lot: Lot, results: Iterable[Trained]) -> Arrays:
    sample, rivals = observer.sample, len(observer.case.rivals)
    found: dict[str, Any] = {"jobs": len(lot.jobs)}
    pairs: list[tuple[int, int, int]] = []
    befores = []
    for at, (job, trained) in enumerate(zip(lot.jobs, results, strict=True)):
        befores.append(trained.before)
        before = observer.outputs(trained.before)
        for name, own in {"": before, **before.served}.items():
            views = found[f"views/{at}/{name}"] = own.views.astype(np.float32)
            views[:, sample.positions(job.federation.rows)] = np.nan
        # Each after model's name, the job that trained it, and its rival.
        afters, states = [], [*trained.afters]
        for number, state in enumerate(trained.afters):
            rival = number * rivals // len(trained.afters)
            afters.append((f"{at}.{number}", at, rival))
            found |= _flat(f"{at}.{number}", observer.outputs(state))
            if number in trained.failures:
                found[f"failure/{rival}"] = trained.failures[number]
        if lot.also == "alone" or (lot.also == "borrowed" and at):
            partner = at if lot.also == "alone" else 0
            afters.append((str(partner), partner, -1))
            states.append(befores[partner])
        if afters or lot.also:
            found |= _flat(str(at), before)
        if not afters:
            continue
        decoys, unseen = sample.positions(job.decoys), []
        for _, partner, _ in afters:
            seen = np.isnan(found[f"views/{at}/"][0] + found[f"views/{partner}/"][0])
            unseen.append(sample.panel[~seen[sample.panel]][: max(UNSEEN, len(decoys))])
        models = observer.models(trained.before, states, trained.history)
        measured = observer.measured(models, [decoys, *unseen])
        for (name, partner, rival), rows, measures, distance in zip(
            afters, unseen, measured, distances(models), strict=True
        ):
            own_arrays = {"after": name, "unseen": rows, "deleted": decoys, "distance": distance}
            own_arrays |= {probe.__name__: values for probe, values in measures.items()}
            found |= {f"pair/{len(pairs)}/{key}": value for key, value in own_arrays.items()}
            pairs.append((at, partner, rival))
    return {name: np.asarray(value) for name, value in (found | {"pairs": pairs}).items()}


def _flat(model: str, outputs: Outputs) -> dict[str, Any]:
    return {
        f"{part}/{model}/{name}": getattr(own, part)
        for name, own in {"": outputs, **outputs.served}.items()
        for part in (*Predictions._fields, "twins")
    }


def shadows_of(
    observer: Observer, lots: Sequence[tuple[Purpose, Arrays]], trained: int, cached: int
) -> Shadows:
    names = ["", *map(str, observer.case.output_defenses)]
    views: dict[str, list[Any]] = {name: [] for name in names}
    pairs: list[Pair] = []
    failures: dict[int, str] = {}
    for found in (own for purpose, own in lots if purpose == "pairs"):
        pairs += _pairs(observer, found, names, first=len(views[""]))
        for name in names:
            views[name] += [found[f"views/{at}/{name}"] for at in range(found["jobs"])]
        failures |= {int(k[8:]): str(v) for k, v in found.items() if k.startswith("failure/")}
    without_class = [
        [ClassView(own[f"margins/{at}"], float(value)) for at, value in enumerate(own["relearnt"])]
        for purpose, own in lots
        if purpose == "classes"
    ]
    online = None
    if halves := [own for purpose, own in lots if purpose == "online"]:
        online = Online(
            observer.sample.positions(observer.online_suspects),
            np.array([own["trained"] for own in halves]),
            np.array([own["before"] for own in halves]),
            np.array([margins for own in halves for margins in own["after"]]),
        )
    references = {name: References(own) for name, own in views.items()}
    shadows = Shadows(pairs, references, without_class, online, trained, cached, failures)
    return shadows.first(len(views[""]))


def _pairs(observer: Observer, found: Arrays, names: Sequence[str], first: int) -> Iterator[Pair]:
    def outputs(model: str) -> Outputs:
        plain, *served = (
            Outputs(
                **{part: found[f"{part}/{own}"] for part in Predictions._fields},
                served={},
                twins=[*found[f"twins/{own}"]],
            )
            for own in (f"{model}/{name}" for name in names)
        )
        return replace(plain, served=dict(zip(names[1:], served, strict=True)))

    models = {name: outputs(name) for name in {k.split("/")[1] for k in found if "logits/" in k}}
    for number, (at, partner, rival) in enumerate(found["pairs"].tolist()):
        own = f"pair/{number}"
        yield Pair(
            models[str(at)],
            models[str(found[f"{own}/after"])],
            found[f"{own}/unseen"],
            found[f"{own}/deleted"],
            tuple(dict.fromkeys([first + at, first + partner])),
            None if rival < 0 else rival,
            float(found[f"{own}/distance"]),
            {probe: found[f"{own}/{probe.__name__}"] for probe in observer.lineup.probes},
        )
