"""How often the gate is wrong, on models whose truth is known.

python tests/benchmarks/error_rates.py run DATA_FOLDER STUDY [FIRST_SEED [SEEDS]]
python tests/benchmarks/error_rates.py replay STUDY [CHECK=LIMIT ...]
python tests/benchmarks/error_rates.py estimate STUDY

`run` saves each audit's score tables and estimates in the folder STUDY. `replay` puts the estimates
through `audit/policy.py` as it is now. After a change to an attack or a statistic, `estimate` works
them out again from the tables. Neither of those two trains or scores a model.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from worlds import SETTINGS, World, as_model

from fuaudit import InputError
from fuaudit.audit import policy, storage
from fuaudit.audit.audit import estimate
from fuaudit.audit.estimates import Estimates
from fuaudit.audit.table import ScoreTable
from fuaudit.references.pool import ShadowPool
from fuaudit.scoring.target import Target
from fuaudit.settings import Limits
from fuaudit.simulation.engine.precision import fast_products
from fuaudit.sources.tables import SharedShadows, analyses, planned_shadows

KNOWLEDGE = [(True, "right"), (True, "wrong"), (False, "right"), (False, "absent")]
RETRAINED = 3
WHOLE_CLASS = "MNIST, a whole class"


def class_afters(world, label):
    before = world.before
    zeroed = {name: tensor.clone() for name, tensor in before.items()}
    zeroed["fc2.weight"][label], zeroed["fc2.bias"][label] = 0, 0
    lowered = before | {"fc2.bias": before["fc2.bias"] - 30 * (torch.arange(10) == label)}
    return {"untouched": before, "output row zeroed": zeroed, "class bias lowered": lowered}


@fast_products()
def audits(job):
    data, study, name, seed = job
    label = seed % 10 if name == WHOLE_CLASS else None
    world = World(data, SETTINGS.get(name, SETTINGS["MNIST, central"]), seed, label)
    holding = world.still_holding() if label is None else class_afters(world, label)
    retrained = [world.trained(world.retained, seed + 1000 * (n + 1)) for n in range(RETRAINED)]
    for retain, recipe in KNOWLEDGE if label is None and "CNN" not in name else KNOWLEDGE[::2]:
        stem = study / f"{name}_{seed}_{retain}_{recipe}"
        if stem.with_suffix(".estimates").exists():
            continue
        try:
            case, options = world.case(retain, recipe, retrained[0]), world.options(workers=1)
        except InputError as error:
            print(f"{stem.name}, refused: {error}", flush=True)
            continue
        pool = ShadowPool(case.trainer, Target.of(case, options), options)
        counts, shadows = analyses(pool, options), cache(pool.shadows)
        shared = SharedShadows(pool.target, shadows(planned_shadows(pool.target, options)))
        afters = [*holding.items(), *(("retrained", model) for model in retrained)]
        for kind in ("tuned ascent", "ascent tuned on margins") if label is None else ():
            if tuned := world.tuned_to_zero(shared, kind == "tuned ascent"):
                afters.append((kind, tuned))
        tables, estimates = [], []
        for kind, after in afters:
            scored = shared.table(as_model(shared, after))
            tables.append((kind, []))
            estimates.append((kind, []))
            for analysis, count in counts.items():
                tables[-1][1].append(replace(scored, shadows=shadows(count), analysis=analysis))
                estimates[-1][1].append(replace(estimate(tables[-1][1][-1]), scores={}))
                # Other limits may go on from an early analysis, but never from the planned one.
                if analysis == "planned" and not policy.goes_on(estimates[-1][1][-1]):
                    break
        stem.with_suffix(".tables").write_bytes(storage.to_bytes(tables))
        stem.with_suffix(".estimates").write_bytes(storage.to_bytes(estimates))
    print(f"{name}, seed {seed}: done", flush=True)


def estimated_again(path):
    saved = storage.from_bytes(path.read_bytes(), list[tuple[str, list[ScoreTable]]])
    estimates = [
        (kind, [replace(estimate(t), scores={}) for t in tables]) for kind, tables in saved
    ]
    path.with_suffix(".estimates").write_bytes(storage.to_bytes(estimates))


def replay(study, *limits):
    limits, rows = Limits().under(dict(limit.split("=") for limit in limits)), []
    for path in sorted(Path(study).glob("*.estimates")):
        audit = dict(
            zip(("setting", "seed", "retain", "recipe"), path.stem.split("_"), strict=True)
        )
        for kind, saved in storage.from_bytes(path.read_bytes(), list[tuple[str, list[Estimates]]]):
            decision = policy.decide(saved, limits)
            last, influence = decision.estimates, decision.rulings["influence"]
            is_short = last is saved[-1] and last.analysis != "final" and policy.goes_on(last)
            rows.append(
                audit
                | {"after": kind, "gate": decision.verdict.value, "code": influence.rule.code}
                | {"stopped": "wanted more than was saved" if is_short else last.analysis}
                | influence.estimate._asdict()
                | {check: ruling.rule.verdict.value for check, ruling in decision.rulings.items()}
            )
    table = pd.DataFrame(rows)
    table.to_csv(Path(study, "audits.csv"), index=False)
    summarise(table)


def summarise(table):
    def counts(verdicts):
        return " / ".join(
            str((verdicts == word).sum()) for word in ("pass", "inconclusive", "fail")
        )

    print(table["stopped"].value_counts().to_string())
    print("\nPass / inconclusive / fail")
    print(table.groupby("after")[["influence", "gate"]].agg(counts).to_string())
    exact = table[table["after"] == "retrained"]
    print("\nInfluence after exact retraining, by retained data known and recipe")
    print(
        exact.groupby(["setting", "retain", "recipe"])["influence"]
        .agg(counts)
        .unstack([1, 2])
        .to_string()
    )
    failed = (exact["influence"] == "fail") | (exact["residual_auc"] == "fail")
    bounded = exact.dropna(subset="low")
    covered = (bounded["low"] <= 0) & (bounded["high"] >= 0)
    print(
        f"\nFalse fails: {failed.sum()} of {len(exact)}. Intervals covering 0: {covered.sum()} of "
        f"{len(bounded)}"
    )


def on_one_thread():
    torch.set_num_threads(1)
    threadpool_limits(1)


def in_parallel(work, jobs):
    with ProcessPoolExecutor(2, get_context("spawn"), on_one_thread) as pool:
        list(pool.map(work, jobs))


def run(data, study, first=920, count=3):
    Path(study).mkdir(exist_ok=True)
    seeds, names = range(int(first), int(first) + int(count)), [*SETTINGS, WHOLE_CLASS][::-1]
    in_parallel(audits, [(Path(data), Path(study), name, seed) for seed in seeds for name in names])
    replay(study)


def estimate_all(study):
    in_parallel(estimated_again, Path(study).glob("*.tables"))
    replay(study)


if __name__ == "__main__":
    {"run": run, "replay": replay, "estimate": estimate_all}[sys.argv[1]](*sys.argv[2:])
