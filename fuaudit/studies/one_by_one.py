"""The protocol of Chen et al. 2021: what retraining without one record reveals of that record."""

from collections.abc import Callable
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
from scipy.special import softmax

from fuaudit import progress
from fuaudit.arguments import Arguments
from fuaudit.arrays import Floats, Rows
from fuaudit.audit.attacks.difference import CLASSIFIERS, CONSTRUCTIONS, sorted_before
from fuaudit.audit.findings import degradation
from fuaudit.audit.intervals import auc
from fuaudit.audit.result import Figure
from fuaudit.errors import InputError
from fuaudit.runs.training import plan_run
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.studies.result import OneByOneAttack, OneByOneResult

POOL_SHARE = 0.8
AT_ONCE = 32
USUAL_SIZE = 2000
FEWEST_PAIRS, MOST_PAIRS = 40, 20_000


def one_by_one(originals: int, deletions: int, arguments: Arguments) -> OneByOneResult:
    if min(originals, deletions) < 1 or not FEWEST_PAIRS <= originals * deletions <= MOST_PAIRS:
        raise InputError(f"--originals times --deletions must be {FEWEST_PAIRS} to {MOST_PAIRS:,}.")
    if not arguments.config and "model" not in arguments.keywords:
        arguments = arguments.including(model="tree")
    with TemporaryDirectory() as empty:
        arguments = replace(arguments, dir=empty)
        run = plan_run(arguments)
        learner, federation = run.learner, run.federation
    if learner.measure != "accuracy" or run.manifest.deletes_columns:
        raise InputError(f"--model {learner.name}: give a classifier from which records can go.")
    most = int(POOL_SHARE * (len(run.data) // 2))
    size = int(arguments.keywords.get("train_size") or min(USUAL_SIZE, most))
    if not max(deletions, 2 * len(federation.clients)) <= size <= most:
        raise InputError(
            f"{run.data.name}: can train on up to {most:,} records here, which must cover "
            "--deletions and two for each client. Change --train-size."
        )
    attacks = _attacks(learner, federation, size, originals, deletions)
    pairs = originals * deletions
    return OneByOneResult(
        data=run.data.name, model=learner.name, train_size=size, pairs=pairs, attacks=attacks
    )


def _attacks(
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
        for name, pair in chances.items():
            count, rate = degradation(pair[0] - alone[0], pair[1] - alone[1])
            found.append(
                OneByOneAttack(
                    name=f"{name}-{classifier}",
                    pair_auc=Figure.of(auc(*pair)),
                    single_auc=Figure.of(auc(*alone)),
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
        original = replace(
            federation, clients={c: members[c::count] for c in range(count)}, seed=seed
        )
        (before,) = learner.run([original.trained(learner)])
        asked = np.column_stack([members[:deletions], rng.choice(unseen, deletions)])
        for part in np.array_split(asked, -(-deletions // AT_ONCE)):
            afters = learner.run([original.without(two[:1]).trained(learner) for two in part])
            for two, after in zip(part, afters, strict=True):
                pairs.append([learner.predict(state, two).logits for state in (before, after)])
        advance(1)
    return np.asarray(softmax(np.array(pairs, np.float64), axis=3).transpose(2, 1, 0, 3))
