"""How often the gate is wrong, on models whose truth is known.

python tests/benchmarks/error_rates.py DATA_FOLDER AUDITS.csv [FIRST_SEED [SEEDS]]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from worlds import SETTINGS, World, judged

from fuaudit import InputError

KNOWLEDGE = [(True, "right"), (True, "wrong"), (False, "right"), (False, "absent")]
RETRAINED = 3
WHOLE_CLASS = "MNIST, a whole class"


def class_afters(world, label):
    before = world.before
    zeroed = {name: tensor.clone() for name, tensor in before.items()}
    zeroed["fc2.weight"][label], zeroed["fc2.bias"][label] = 0, 0
    lowered = before | {"fc2.bias": before["fc2.bias"] - 30 * (torch.arange(10) == label)}
    return {"untouched": before, "output row zeroed": zeroed, "class bias lowered": lowered}


def audits(job):
    folder, name, seed = job
    torch.set_num_threads(1)
    threadpool_limits(1)
    label = seed % 10 if name == WHOLE_CLASS else None
    world = World(folder, SETTINGS.get(name, SETTINGS["MNIST, central"]), seed, label)
    holding = world.still_holding() if label is None else class_afters(world, label)
    retrained = [world.trained(world.retained, seed + 1000 * (n + 1)) for n in range(RETRAINED)]
    rows = []
    for retain, recipe in KNOWLEDGE if label is None and "CNN" not in name else KNOWLEDGE[::2]:
        try:
            prepared = world.prepared(world.case(retain, recipe, retrained[0]))
        except InputError as error:
            print(f"{name}, seed {seed}, refused: {error}", flush=True)
            continue
        afters = [*holding.items(), *(("retrained", model) for model in retrained)]
        for kind in ("tuned ascent", "ascent tuned on margins") if label is None else ():
            if tuned := world.tuned_to_zero(prepared, kind == "tuned ascent"):
                afters.append((kind, tuned))
        for kind, after in afters:
            result = judged(prepared, after)
            influence = result.checks["influence"]
            rows.append(
                {"setting": name, "seed": seed, "retain": retain, "recipe": recipe, "after": kind}
                | {"gate": result.verdict.value, "low": influence.low, "high": influence.high}
                | {check: own.verdict.value for check, own in result.checks.items()}
                | {"reason": influence.reason[:60]}
            )
    print(f"{name}, seed {seed}: done", flush=True)
    return rows


def summarise(table):
    def counts(verdicts):
        return " / ".join(str((verdicts == own).sum()) for own in ("pass", "inconclusive", "fail"))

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


def main():
    folder, out = Path(sys.argv[1]), Path(sys.argv[2])
    first, count = [*map(int, sys.argv[3:]), None, None][:2]
    seeds = range(first or 920, (first or 920) + (count or 3))
    jobs = [(folder, name, seed) for seed in seeds for name in [*SETTINGS, WHOLE_CLASS][::-1]]
    rows = []
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for own in pool.map(audits, jobs):
            rows += own
            pd.DataFrame(rows).to_csv(out, index=False)
    summarise(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
