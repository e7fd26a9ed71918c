"""Planning what each shadow trains on and unlearns."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fuaudit.arrays import Rows, by_group
from fuaudit.errors import InputError
from fuaudit.scoring.case import RecordSets
from fuaudit.seeds import derive, generator
from fuaudit.simulation.trainers import Job
from fuaudit.simulation.unlearners.base import Unlearner

# Two shadows take different forget sets, and a third of the records must stay unseen by both.
FORGET_SHARE = 1 / 3
# A smaller shadow forget set would give the attacks too few examples.
FEWEST_FORGOTTEN = 50
# More pairs than this teach an attack nothing new, where more references still calibrate it.
MOST_AFTERS = 16
Variants = Sequence[Sequence[Unlearner]]
"""For each method under comparison, what its shadow pairs imitate in turn. All are as long."""


def plan_pairs(
    sets: RecordSets, unseen: Rows, variants: Variants, models: int, seed: int, most: int | None
) -> Iterator[Job]:
    """Jobs for that many models. Each has a shadow forget set of up to `most` records from
    `unseen`, in place of the true one, so that no shadow trains on a forgotten record."""
    per_job = min(2, len(variants[0]))
    afters = max(0, min(MOST_AFTERS, models * per_job // (1 + per_job), models - 2))
    slots = np.resize(sets.forget, max(len(sets.forget), FEWEST_FORGOTTEN))
    if most:
        slots = generator(seed, "slots").permutation(slots)[:most]
    share = min(1, FORGET_SHARE * len(unseen) / len(slots))
    supply = by_group(unseen, sets.strata[unseen])
    for index in range(models - afters):
        rng, replaced, drawn = generator(seed, "decoys", index // 2), [], []
        for stratum, rows in by_group(slots, sets.strata[slots]).items():
            available = rng.permutation(supply.get(stratum, unseen[:0]))
            wanted = min(math.ceil(share * len(rows)), len(available) // 3)
            drawn.append(available[index % 2 :: 2][:wanted])
            replaced.append(rng.permutation(rows)[: len(drawn[-1])])
        if not len(forget := np.concatenate(drawn)):
            raise InputError(
                "Too few shadow records are like the forgotten ones. Give more of their classes."
            )
        turns = range(index * per_job, min(afters, (index + 1) * per_job))
        methods = [variant[turn % len(variant)] for variant in variants for turn in turns]
        yield _job(sets, np.concatenate(replaced), forget, derive(seed, "shadow", index), methods)


def plan_online(
    sets: RecordSets, suspects: Rows, methods: Sequence[Unlearner], count: int, seed: int
) -> Iterator[Job]:
    """Jobs that each train on half of `suspects`, forgotten records among them."""
    for index in range(count):
        half = generator(seed, "online", index // 2).permutation(suspects)[index % 2 :: 2]
        replaced = np.resize(sets.forget, len(half))
        yield _job(sets, replaced, half, derive(seed, "online shadow", index), methods)


def plan_references(sets: RecordSets, models: int, seed: int) -> Iterator[Job]:
    """Jobs that train on the retained records alone."""
    none = sets.forget[:0]
    return (_job(sets, none, none, derive(seed, "reference", at), []) for at in range(models))


def _job(
    sets: RecordSets, replaced: Rows, forget: Rows, seed: int, methods: Sequence[Unlearner]
) -> Job:
    """Each record of `forget` joins the client that held the one that it has `replaced`."""
    rng, redrawn = generator(seed, "stand-ins"), np.arange(len(sets.labels))
    for of_class in by_group(sets.proxy, sets.labels[sets.proxy]).values():
        redrawn[of_class] = rng.permutation(of_class)
    clients = {client: redrawn[rows] for client, rows in sets.retained_clients.items()}
    for client, rows in by_group(forget, sets.client_of[replaced]).items():
        clients[client] = np.concatenate([clients.get(client, rows[:0]), rows])
    return Job(dict(sorted(clients.items())), forget, seed, tuple(methods))
