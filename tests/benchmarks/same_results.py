"""Whether a change leaves results as they were, on audits of every source, family and threat.

python tests/benchmarks/same_results.py make DATA_FOLDER PAIRS      (with the earlier version)
python tests/benchmarks/same_results.py record PAIRS RESULTS [NAME ...]   (with each version)
python tests/benchmarks/same_results.py compare EARLIER_RESULTS LATER_RESULTS
"""

import json
import math
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import fuaudit

ROOT = Path(__file__).resolve().parents[2]
BEFORE, AFTER = "before.safetensors", "after.safetensors"
DIGITS = {"data": "../digits.npz", "clients": 5, "rounds": 12, "train_size": 2000, "epochs": 4}
SMALL = {"data": "../digits.npz", "clients": 3, "train_size": 900}
TABLES = {"shadow": "spare.csv", "label": "outcome"}
RECIPE = {"optimizer": "adam", "lr": 0.005, "epochs": 30, "batch_size": 64}
ROUNDING = 1e-4
IGNORED = ("seconds", "speed_up", "peak_bytes", "version", "/date", "/code", "/policy")


def digits():
    with np.load(ROOT / "fuaudit/data/samples/mnist.npz") as file:
        return file["x"][:6000, ::2, ::2], file["y"][:6000]


def make(data, pairs):
    data, pairs = Path(data).resolve(), Path(pairs).resolve()
    shutil.copytree(ROOT / "fixtures/adult", pairs / "adult")
    np.savez(pairs / "digits.npz", **dict(zip("xy", digits(), strict=True)))
    pd.read_csv(data / "movielens/ratings.csv.gz")[:6000].to_csv(pairs / "ratings.csv", index=False)
    shutil.copy(data / "kg/umls.csv.gz", pairs)
    reviews = pd.read_csv(data / "imdb/imdb.csv.gz")[:3000]
    reviews.to_csv(pairs / "reviews.csv", index=False)
    texts = {"data": "../reviews.csv", "clients": 3, "rounds": 4, "forget": "random:0.1"}
    texts |= {"label": min(reviews, key=lambda name: reviews[name].nunique())}
    texts |= {"drop": [name for name in reviews if 2 < reviews[name].nunique() < 100]}
    runs = {
        "run": ("retrain", DIGITS),
        "class": ("retrain", DIGITS | {"forget": "class:7"}),
        "class-and-more": ("retrain", DIGITS | {"forget": ["class:7", "random:0.08"]}),
        "few": ("retrain", DIGITS | {"forget": "random:0.005"}),
        "skewed": ("retrain", DIGITS | {"partition": "dirichlet:0.3"}),
        "two-requests": ("finetune", DIGITS | {"forget": "client:0"}),
        "private": ("retrain", DIGITS | {"rounds": 3, "defense": "dp:8"}),
        "cnn": ("pga", SMALL | {"model": "cnn:4,8,16", "rounds": 4}),
        "text": ("retrain", texts),
        "knot": ("knot", DIGITS),
        "columns": (
            "revfrf",
            {"data": "adult", "train_size": 2000, "model": "party-forest(trees=8)"},
        ),
        "kmeans": ("kmeans", SMALL | {"clients": 10}),
        "graph": ("fedlu", {"data": "../umls.csv.gz", "rounds": 4, "batch_size": 128}),
        "recommender": ("fru", {"data": "../ratings.csv", "rounds": 6}),
        "gaussian": ("bayes-vi", SMALL | {"clients": 6, "rounds": 2, "epochs": 12}),
        "particles": ("forget-svgd", SMALL | {"epochs": 40}),
        **{name: ("retrain", SMALL | {"model": name}) for name in ("logistic", "tree", "forest")},
    }
    for name, (method, options) in runs.items():
        (pairs / name).mkdir()
        with chdir(pairs / name):
            fuaudit.unlearn(method, **options)
    with chdir(pairs / "run"):
        for method in ("federaser", "finetune", "ascent", "pga"):
            fuaudit.unlearn(method, out=f"{method}.safetensors")
        fuaudit.unlearn("fedaccum", out="noised.safetensors", defense="clip-noise:0.3")
        save_file(
            {k: t * 1.0001 for k, t in load_file("ascent.safetensors").items()}, "own.safetensors"
        )
    with chdir(pairs / "two-requests"):
        fuaudit.unlearn("finetune", forget="client:1", continue_=True)
    (pairs / "flower").mkdir()
    subprocess.run([sys.executable, ROOT / "examples/flower/simulate.py"], cwd=pairs / "flower")
    fuaudit.unlearn("fedaccum", forget="client:site-3", dir=pairs / "flower/run")


def attack(after=AFTER, before=BEFORE, **options):
    return partial(fuaudit.attack, before, after, **{"shadows": 8} | options)


def external(after="new.pt", **options):
    return attack(after, "old.pt", **TABLES | {"forget": "deleted.csv"} | options)


def estimators(estimator, roles=("forget", "retain", "shadow"), is_untouched=False):
    def audit():
        x, y = digits()
        x, rows = x.reshape(6000, -1) / 255, (slice(200), slice(200, 800), slice(800, 4000))
        sets = {
            r: (x[at], y[at]) for r, at in zip(("forget", "retain", "shadow"), rows, strict=True)
        }
        before = clone(estimator).fit(x[:800], y[:800])
        after = before if is_untouched else clone(estimator).fit(*sets["retain"])
        return fuaudit.attack(before, after, shadows=9, **{role: sets[role] for role in roles})

    return audit


def against_baseline():
    Path("earlier.json").write_text(attack()().to_json())
    return attack("finetune.safetensors", baseline="earlier.json", preset="strict")()


def train(model, x, y):
    step = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        step.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        step.step()


def verified(method, **options):
    return lambda: fuaudit.unlearn(method, verify=True, out="local.safetensors", **options)


AUDITS = {
    "retrained, default shadows": ("run", attack(shadows=None)),
    "untouched": ("run", attack(BEFORE)),
    "federaser": ("run", attack("federaser.safetensors", exposed=5)),
    "finetune, black-box": ("run", attack("finetune.safetensors", threat="black-box")),
    "pga, after-only": ("run", attack("pga.safetensors", threat="after-only", shadows=None)),
    "ascent": ("run", attack("ascent.safetensors")),
    "unknown method": ("run", attack("own.safetensors", shadows=12)),
    "claimed defense": (
        "run",
        attack("own.safetensors", defense="clip-noise:1", unlearner="ascent"),
    ),
    "released with noise": ("run", attack("noised.safetensors")),
    "label-only outputs": ("run", attack(defense="label-only", threat="black-box")),
    "noisy outputs, white-box": ("run", attack(defense="noise:0.3")),
    "every attack": ("run", attack(attacks="all", shadows=16)),
    "no shadows": ("run", attack(shadows=0)),
    "two shadows": ("run", attack(shadows=2)),
    "three shadows": ("run", attack(BEFORE, shadows=3, threat="after-only")),
    "swapped": ("run", attack(BEFORE, AFTER)),
    "baseline and strict": ("run", against_baseline),
    "class": ("class", attack(shadows=18)),
    "class, untouched": ("class", attack(BEFORE, shadows=18, threat="after-only")),
    "class, too few shadows": ("class", attack(shadows=4)),
    "class and other records": ("class-and-more", attack(shadows=18)),
    "ten records": ("few", attack()),
    "skewed client": ("skewed", attack()),
    "second request": ("two-requests", attack("after-2.safetensors", AFTER)),
    "private training": ("private", attack(shadows=4)),
    "cnn": ("cnn", attack(shadows=4)),
    "text": ("text", attack(shadows=4)),
    "knot": ("knot", attack(shadows=6)),
    "columns": ("columns", attack()),
    "columns, untouched": ("columns", attack(BEFORE)),
    **{
        family: (family, attack(shadows=6))
        for family in (
            "kmeans",
            "graph",
            "recommender",
            "gaussian",
            "particles",
            "logistic",
            "tree",
            "forest",
        )
    },
    "recording": (
        "flower",
        attack(f"run/{AFTER}", f"run/{BEFORE}", forget="site-3.npz", shadow="spare.npz"),
    ),
    "external, nothing known": ("adult", external(shadows=None)),
    "external, retained": ("adult", external(retain="kept.csv", **RECIPE)),
    "external, untouched": ("adult", external("old.pt", threat="black-box", **RECIPE)),
    "external, trainer": ("adult", external(retain="kept.csv", trainer=train)),
    "external, federated": (
        "adult",
        external(clients=4, rounds=5, epochs=2, lr=0.1, unlearner="federaser"),
    ),
    "external, no forget set": ("adult", external(forget=None, **RECIPE)),
    "external, candidates": ("adult", external(forget=None, candidates="deleted.csv", **RECIPE)),
    "sklearn logistic": (".", estimators(LogisticRegression(C=10, max_iter=300))),
    "sklearn tree": (".", estimators(DecisionTreeClassifier(random_state=0), is_untouched=True)),
    "sklearn forest": (".", estimators(RandomForestClassifier(15, random_state=0))),
    "sklearn forest, no retain": (
        ".",
        estimators(RandomForestClassifier(15, random_state=0), ("forget", "shadow")),
    ),
    "verify ascent": ("run", verified("ascent")),
    "verify redistill": ("run", verified("redistill", settings={"blends": 3000})),
    "compare": ("run", lambda: fuaudit.compare("retrain,fedaccum,pga", seeds=2, shadows=6)),
    "defend": (
        "run",
        lambda: fuaudit.defend(
            BEFORE, AFTER, defense=["clip-noise:0.3", "dropout:0.3", "top-k:1"], shadows=6
        ),
    ),
}


def record(pairs, results, *names):
    pairs, results = Path(pairs).resolve(), Path(results).resolve()
    results.mkdir(exist_ok=True)
    secrets.randbits = lambda _: 12345  # Noise that protects would differ each time.
    for name in names or AUDITS:
        folder, audit = AUDITS[name]
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            with chdir(
                shutil.copytree(pairs, Path(scratch, "pairs"), copy_function=os.link) / folder
            ):
                started, result = time.perf_counter(), audit()
        found = json.loads(result.to_json()) | {"seconds": time.perf_counter() - started}
        for role, scores in getattr(result, "scores", {}).items():
            found[f"scores of {role}"] = [
                np.asarray(part).tolist() for part in vars(scores).values()
            ]
        (results / f"{name}.json").write_text(json.dumps(found, indent=1))
        print(f"{name}: {found.get('verdict')}, {found['seconds']:.1f} s", flush=True)


def differences(earlier, later, place=""):
    if any(word in place for word in IGNORED):
        return
    if isinstance(earlier, dict) and isinstance(later, dict):
        for key in earlier | later:
            yield from differences(earlier.get(key), later.get(key), f"{place}/{key}")
    elif isinstance(earlier, list) and isinstance(later, list) and len(earlier) == len(later):
        for at, pair in enumerate(zip(earlier, later, strict=True)):
            yield from differences(*pair, f"{place}/{at}")
    elif isinstance(earlier, float) and isinstance(later, float):
        if not math.isclose(earlier, later, rel_tol=ROUNDING, abs_tol=ROUNDING):
            yield from [(place, earlier, later)] * (earlier == earlier or later == later)
    elif earlier != later:
        yield place, earlier, later


def is_reordered(earlier, later):
    """As the options in a command may be."""
    return isinstance(earlier, str) and sorted(earlier.split()) == sorted(str(later).split())


def compare(earlier, later):
    totals = np.zeros(2)
    for path in sorted(Path(later).glob("*.json")):
        old, new = (json.loads(Path(side, path.name).read_text()) for side in (earlier, later))
        totals += old["seconds"], new["seconds"]
        found = [*differences(old, new)]
        found = [each for each in found if not is_reordered(*each[1:])]
        wording = [each for each in found if isinstance(each[1], str) and " " in each[1]]
        others = [each for each in found if each not in wording]
        print(f"{path.stem}: {len(others)} values and {len(wording)} texts differ")
        for place, before, after in others[:8] + wording[:8]:
            print(f"    {place}: {before!r:.300}\n        now {after!r:.300}")
    print("Seconds: {:.0f} earlier, {:.0f} now".format(*totals))


if __name__ == "__main__":
    {"make": make, "record": record, "compare": compare}[sys.argv[1]](*sys.argv[2:])
