"""Every unlearner on MNIST, Adult and CIFAR-10, and the published claims that fit this scale.

python tests/benchmarks/comparison.py DATA_FOLDER OUT_FOLDER [SETTING ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fuaudit
from fuaudit.report.charts import leakage_against_cost, picture
from fuaudit.report.comparison import comparison_table

# Vehicles and animals, with made-up relevances.
CIFAR_ONTOLOGY = "\n".join(
    ["@prefix : <urn:fuaudit:> .", "@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> ."]
    + [":Vehicle :relevance 0.3 .", ":Animal :relevance 0.7 ."]
    + [
        f":label-{n} rdfs:subClassOf :{'Vehicle' if n in (0, 1, 8, 9) else 'Animal'} ."
        for n in range(10)
    ]
)
SMALLER = {"train_size": 2000, "seeds": 1, "shadows": 8}
SETTINGS = {
    "mnist-client": {"forget": "client:0"},
    "mnist-class": SMALLER | {"forget": "class:7", "shadows": 14},
    "mnist-random": SMALLER | {"forget": "random:0.1"},
    "adult-client": {"data": "adult", "forget": "client:0", "seeds": 1, "shadows": 8},
    "adult-feature": SMALLER
    | {"data": "adult", "forget": "where:education = Bachelors", "train_size": 5000},
    "cifar-client": SMALLER
    | {"model": "cnn:8,16,32", "forget": "client:0", "clients": 5, "rounds": 12, "shadows": 4}
    | {"threat": "black-box", "settings": {"ofu.ontology": CIFAR_ONTOLOGY}},
}


def backdoors():
    for method in ("distill", "pga"):
        for seed in range(3):
            with tempfile.TemporaryDirectory() as folder:
                result = fuaudit.verifi(method, dir=folder, seed=seed)
            stages = result.marked, result.unlearned[0], result.retrained
            print(
                f"{method}, seed {seed}: accuracy / backdoor success, marked, unlearned, "
                f"retrained:",
                *(
                    f"{a:.1%} / {b.accuracy:.1%}"
                    for a, b in zip(result.test_accuracy.values(), stages, strict=True)
                ),
                flush=True,
            )


def main(data, out, *names):
    Path(out).mkdir(exist_ok=True)
    for name in names or [*SETTINGS, "backdoors"]:
        if name == "backdoors":
            backdoors()
            continue
        options, started = dict(SETTINGS[name]), time.perf_counter()
        if name.startswith("cifar"):
            with np.load(Path(data) / "cifar10/cifar10.npz") as file:
                options["data"] = file["x"][:6000] / np.float32(64) - 2, file["y"][:6000]
        with tempfile.TemporaryDirectory() as folder:
            result = fuaudit.compare(dir=folder, **options)
        table = comparison_table(result)
        table.to_csv(Path(out) / f"{name}.csv", index=False)
        (Path(out) / f"{name}.json").write_text(result.to_json())
        (Path(out) / f"{name}.png").write_bytes(picture(leakage_against_cost(result), ".png"))
        shown = ["method", "verdict", "influence", "deletion_auc", "test_accuracy", "speed_up"]
        print(f"{name}: {time.perf_counter() - started:.0f} s", flush=True)
        print(table[shown].round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
