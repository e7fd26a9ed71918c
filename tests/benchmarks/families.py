"""Each family on real data: its utility, and the audit of its method, of retraining and of the
untouched model.

python tests/benchmarks/families.py DATA_FOLDER [METHOD:DATA[:SEED] ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import fuaudit

FILES = {
    "nsl-kdd": "nsl_kdd/nsl_kdd.csv.gz",
    "umls": "kg/umls.csv.gz",
    "kinships": "kg/kinships.csv.gz",
    "movielens": "movielens/ratings.csv.gz",
}
EXAMPLES = ["revfrf:adult", "revfrf:nsl-kdd", "kmeans:mnist", "fedlu:umls", "fedlu:kinships"]
EXAMPLES += ["fru:movielens", "bayes-vi:adult", "bayes-vi:mnist"]
EXAMPLES += [
    "forget-svgd:adult",
    "forget-svgd:mnist",
    "logistic:adult",
    "tree:adult",
    "forest:adult",
]


def shown(result):
    check, pair = result.checks["influence"], result.checks["deletion_auc"]
    figures = [
        f"{value:.2f}" for value in (check.value, check.low, check.high) if value is not None
    ]
    failing = [name for name, control in result.controls.items() if not control.holds]
    return f"{check.verdict} {' '.join(figures)}, pair {pair.value:.2f}, {result.verdict} {failing}"


def example(folder, name, data, seed=0):
    source = Path(folder, FILES[data]) if data in FILES else data
    is_model = name in ("logistic", "tree", "forest")
    method, model = ("retrain", name) if is_model else (name, None)
    with tempfile.TemporaryDirectory() as run:
        started = time.perf_counter()
        made = fuaudit.unlearn(method, data=source, model=model, dir=run, seed=int(seed))
        audit = fuaudit.attack(made.before, made.after)
        seconds = time.perf_counter() - started
        exact = fuaudit.unlearn("retrain", dir=run, out=Path(run, "retrained.safetensors"))
        utilities = [made.accuracy["before"], made.accuracy["after"], exact.accuracy["after"]]
        print(
            f"{name} on {data}, seed {seed}: {seconds:.0f} s; {made.measure} before, after and "
            f"retrained {' '.join(f'{utility.test:.3f}' for utility in utilities)}; "
            f"{exact.seconds / made.seconds:.1f}x as fast as retraining ({exact.seconds:.1f} s)",
            f"method: {shown(audit)}",
            f"retrained: {shown(fuaudit.attack(made.before, exact.after))}",
            f"untouched: {shown(fuaudit.attack(made.before, made.before))}",
            sep="\n  ",
            flush=True,
        )


if __name__ == "__main__":
    for entry in sys.argv[2:] or EXAMPLES:
        example(sys.argv[1], *entry.split(":"))
