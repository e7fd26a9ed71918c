"""The reconstruction probes, with 1,000 first-layer units and the mean of 10 seeds.

python tests/benchmarks/reconstruction.py DATA_FOLDER published|default|honest|steps|pairs|detection
python tests/benchmarks/reconstruction.py DATA_FOLDER sweep PICTURE.png
"""

import copy
import sys
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import nn

import fuaudit
from fuaudit.data.encoding import fit_encoding
from fuaudit.data.readers import read_data
from fuaudit.models.builtin import builtin
from fuaudit.reconstruction.detection import trap_signs
from fuaudit.reconstruction.recovery import Target
from fuaudit.reconstruction.simulation import trapped
from fuaudit.reconstruction.traps import TRAPS

FOLDER, SEEDS = Path(sys.argv[1]), range(100, 110)
FILES = {
    "cifar": "cifar10/cifar10.npz",
    "photos": "photos/photos96.npz",
    "imdb": "imdb/imdb.csv.gz",
}
FOUR = ("mnist", "cifar", "imdb", "adult")


@cache
def records(name):
    data = read_data(FOLDER / FILES[name] if name in FILES else name)
    if name == "photos":
        # One photo a class is too few to name classes by, so they are put in ten groups.
        return torch.tensor(data.features).movedim(3, 1) / 255, torch.arange(len(data)) % 10
    encoded = fit_encoding(data).encode(data)
    return encoded.x[:3000], encoded.y[:3000]


@cache
def source(name):
    return pd.read_csv(FOLDER / FILES[name])[:3000] if name == "imdb" else records(name)


def model_for(name):
    return "text-mlp:1000,8" if name == "imdb" else "mlp:1000"


def measure(name, batch, seeds=SEEDS, model=None, **options):
    results = [
        fuaudit.reconstruct(
            model(seed) if model else model_for(name),
            data=source(name),
            batch_size=batch,
            seed=seed,
            **options,
        )
        for seed in seeds
    ]
    means = {
        key: np.nanmean(np.array([getattr(result, key) for result in results], float))
        for key in ("recall", "close", "precision", "seconds")
    }
    print(name, batch, options, *(f"{key} {value:.3f}" for key, value in means.items()), flush=True)
    return means["recall"]


def published(*names):
    for name in names or ("mnist", "cifar", "imdb", "photos"):

        def gaussian(seed, name=name):
            """The paper's passive setting: normal weights, no bias, and uniform embeddings."""
            x, y = records(name)
            module = builtin(model_for(name), x.shape[1:], int(y.max()) + 1).seeded(seed)
            rng = torch.Generator().manual_seed(seed)
            nn.init.normal_(module.fc1.weight, std=0.5, generator=rng)
            nn.init.zeros_(module.fc1.bias)
            # Small, or the softmax would saturate and some records have no gradient at all.
            module.fc2.weight.data /= 30
            if name == "imdb":
                nn.init.uniform_(module.embedding.weight, generator=rng)
            return module

        measure(name, 100, model=gaussian, probe="rows")
        measure(name, 100, model=gaussian, trap="mirrored", probe="rows")


def default():
    for batch, name in product((100, 400), FOUR):
        measure(name, batch, mode="trap")


def honest():
    for name in FOUR:
        measure(name, 25)
    for name, batch in [("mnist", 100), ("cifar", 100), ("adult", 40), ("mnist", 200)]:
        measure(name, batch, SEEDS[:3])


def steps():
    for name, epochs in product(("mnist", "cifar"), (1, 5)):
        measure(name, 100, SEEDS[:3], mode="trap", epochs=epochs, local_batch_size=20)


def trained(name, model, seed, epochs, optimizer="sgd", decay=0):
    x, y = records(name)
    module = builtin(model, x.shape[1:], int(y.max()) + 1).seeded(seed)
    kind, lr = {"sgd": (torch.optim.SGD, 0.05), "adam": (torch.optim.Adam, 1e-3)}[optimizer]
    step, rng = kind(module.parameters(), lr, weight_decay=decay), np.random.default_rng(seed)
    for rows in (
        batch for _ in range(epochs) for batch in np.array_split(rng.permutation(2000), 40)
    ):
        step.zero_grad()
        nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
        step.step()
    return module


def pairs():
    for name, model in [("mnist", "mlp:1000"), ("mnist", "mlp"), ("cifar", "mlp:1000")]:
        (x, y), found, claimed = records(name), [], 0
        for seed in SEEDS:
            before = trained(name, model, seed, 5)
            after, rows = copy.deepcopy(before), np.random.default_rng(seed).permutation(2000)[:8]
            step = torch.optim.SGD(after.parameters(), 0.01, maximize=True)
            for _ in range(200):
                step.zero_grad()
                (loss := nn.functional.cross_entropy(after(x[rows]), y[rows])).backward()
                if loss > 4:
                    break
                step.step()
            known = {"data": (x[2000:], y[2000:]), "forget": (x[rows], y[rows]), "seed": seed}
            result = fuaudit.reconstruct(before, after, **known)
            found.append((8 * result.recall, 8 * result.close))
            for other in (before, trained(name, model, seed + 50, 5)):
                claimed += fuaudit.reconstruct(before, other, **known).claimed
        print(
            name,
            model,
            "exact, close of 8:",
            np.mean(found, 0),
            "fewest:",
            np.min(found, 0),
            "claimed otherwise:",
            claimed,
            flush=True,
        )


def detection():
    settings = [
        ("mnist", "mlp:1000"),
        ("mnist", "mlp:64,32"),
        ("mnist", "cnn:4,8,32"),
        ("adult", "mlp"),
        ("cifar", "mlp:64"),
    ]
    recipes = list(product((0, 1, 3, 6, 12), ("sgd", "adam"), (0, 1e-3)))
    alarms = [
        (setting, recipe)
        for seed, (setting, recipe) in enumerate(product(settings, recipes))
        if trap_signs(trained(*setting, seed, *recipe).state_dict())
    ]
    print(f"Honest models flagged: {len(alarms)} of {len(settings) * len(recipes)}", alarms)
    cases = list(product([*settings, ("imdb", "text-mlp:128,4")], TRAPS, (1, 10, 100, 400)))
    missed = []
    for (name, model), trap, batch in cases:
        x, y = records(name)
        architecture = builtin(model, x.shape[1:], int(y.max()) + 1)
        honest = Target(architecture, architecture.initial(batch), x[:1000])
        planted = trapped(honest, trap, batch, True, batch)
        missed += [(name, model, trap, batch)] * (not trap_signs(planted.state))
    print(f"Traps flagged: {len(cases) - len(missed)} of {len(cases)}", missed)


def sweep(path):
    figure = Figure((7, 4), dpi=130, layout="constrained")
    axes = figure.add_subplot(
        xlabel="Records in the batch", ylabel="Share rebuilt exactly", ylim=(0, 1.03)
    )
    batches = [50, 100, 200, 400, 600, 700, 800, 1000, 1400]
    lines = {f"{name}, default trap": (name, {"mode": "trap"}) for name in FOUR}
    lines["mnist, as published"] = "mnist", {"trap": "mirrored", "probe": "rows"}
    for (label, (name, options)), mark in zip(lines.items(), "os^Dx", strict=True):
        recalls = [measure(name, batch, SEEDS[:2], **options) for batch in batches]
        axes.plot(batches, recalls, marker=mark, markersize=4, label=label)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


if __name__ == "__main__":
    parts = (published, default, honest, steps, pairs, detection, sweep)
    {part.__name__: part for part in parts}[sys.argv[2]](*sys.argv[3:])
