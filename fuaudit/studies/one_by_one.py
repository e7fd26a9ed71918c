"""The protocol of Chen et al. 2021: what retraining without one record reveals of that record."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.attacks.difference import CLASSIFIERS, CONSTRUCTIONS, sorted_before
from fuaudit.audit.findings import degradation, figure
from fuaudit.audit.intervals import auc
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.studies.result import OneByOneAttack

POOL_SHARE = 0.8
AT_ONCE = 32


def one_by_one(
    learner: Learner, federation: Federation, size: int, originals: int, deletions: int
) -> list[OneByOneAttack]:
    """Attacks learn on one half of the data, and are scored on the other."""
    halves = np.array_split(
        generator(federation.seed, "halves").permutation(len(learner.records)), 2
    )
    with (
        progress.stage("Deleting one record at a time", 2 * originals) as advance,
        progress.muted(),
    ):
        shadow, target = (
            _posteriors(learner, federation, half, size, originals, deletions, advance)
            for half in halves
        )
    found = []
    for classifier, build in CLASSIFIERS.items():
        chances = {}
        for name, construct in {"": sorted_before, **CONSTRUCTIONS}.items():
            model = build(derive(federation.seed, classifier) % 2**32)
            x = np.concatenate([construct(*side) for side in shadow])
            model.fit(x, np.arange(len(x)) < len(x) / 2)
            chances[name] = [model.predict_proba(construct(*side))[:, 1] for side in target]
        alone = chances.pop("")
        for name, own in chances.items():
            count, rate = degradation(own[0] - alone[0], own[1] - alone[1])
            found.append(
                OneByOneAttack(
                    name=f"{name}-{classifier}",
                    pair_auc=figure(auc(*own)),
                    single_auc=figure(auc(*alone)),
                    deg_count=count,
                    deg_rate=rate,
                )
            )
    return found


def _posteriors(
    learner: Learner,
    federation: Federation,
    rows: Rows,
    size: int,
    originals: int,
    deletions: int,
    advance: Callable[[float], None],
) -> Floats:
    """`[deleted or unseen, before or after, pairs, classes]`."""
    pool, unseen = np.split(rows, [int(POOL_SHARE * len(rows))])
    pairs = []
    for number in range(originals):
        seed = derive(federation.seed, int(rows[0]), number)
        rng = generator(seed)
        members, count = rng.permutation(pool)[:size], len(federation.clients)
        own = replace(federation, clients={c: members[c::count] for c in range(count)}, seed=seed)
        (before,) = learner.run([own.trained(learner)])
        asked = np.column_stack([members[:deletions], rng.choice(unseen, deletions)])
        for part in np.array_split(asked, -(-deletions // AT_ONCE)):
            afters = learner.run([own.without(two[:1]).trained(learner) for two in part])
            for two, after in zip(part, afters, strict=True):
                pairs.append([learner.predict(state, two).logits for state in (before, after)])
        advance(1)
    return np.asarray(softmax(np.array(pairs, np.float64), axis=3).transpose(2, 1, 0, 3))
