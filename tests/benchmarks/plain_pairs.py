"""Pairs trained by plain PyTorch, as a user would. Nothing here comes from fuaudit.

python tests/benchmarks/plain_pairs.py DATA_FOLDER OUT_FOLDER NAME
"""

import copy
import gzip
import re
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}
RECIPES = {"sgd": ("sgd", 0.1, 30, 32), "adam": ("adam", 0.001, 20, 64)}
# File, label, training records, and the recipe: optimiser, rate, epochs, batch size.
TABLES = {
    "adult": ("adult/adult.csv.gz", "income", 4000, ("adam", 0.002, 40, 64)),
    "location": ("location30/location30.csv.gz", "label", 1600, ("sgd", 0.1, 30, 32)),
    "nsl-kdd": ("nsl_kdd/nsl_kdd.csv.gz", "label", 4000, ("adam", 0.001, 30, 64)),
    "diabetes": ("diabetes130/diabetes130.csv.gz", "readmitted", 6000, ("adam", 0.001, 12, 64)),
    "imdb": ("imdb/imdb.csv.gz", "label", 3000, ("adam", 0.01, 4, 64)),
    "goemotions": ("goemotions/goemotions.csv.gz", "label", 5000, ("adam", 0.01, 5, 64)),
}
IMAGES = {
    "pneumonia": ("pneumonia/pneumonia28.npz", 1000, ("adam", 0.001, 40, 32)),
    "cifar-cnn": ("cifar10/cifar10.npz", 3000, ("adam", 0.001, 6, 64)),
    "cifar-resnet": ("cifar10/cifar10.npz", 1000, ("adam", 0.0005, 4, 50)),
}
IMAGES |= {f"mnist-{a}-{o}": (None, 2000, RECIPES[o]) for a in ACTIVATIONS for o in RECIPES}


class SmallCnn(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(width, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU())
        self.head = nn.Linear(32 * 8 * 8, 10)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.body(self.stem(x)), 2)
        return self.head(x.view(len(x), -1))


class BagOfWords(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.words = nn.EmbeddingBag(8192, 24, padding_idx=0)
        self.out = nn.Linear(24, classes)

    def forward(self, words):
        return self.out(self.words(words))


def tokens(table):
    ids = np.zeros((len(table), 120), np.int64)
    for row, text in zip(ids, table["text"], strict=True):
        words = re.findall(r"\w+", text.lower())[:120]
        row[: len(words)] = [1 + zlib.crc32(word.encode()) % 8191 for word in words]
    return ids


def dense(inputs, classes, activation=nn.ReLU):
    layers = [nn.Linear(inputs, 128), activation(), nn.Linear(128, 64), activation()]
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(64, classes))


def table_task(data, name, rng, out):
    file, label, size, recipe = TABLES[name]
    table = pd.read_csv(data / file, keep_default_na=False, dtype={"payer_code": str})
    table = table.drop(columns=["diag_1", "diag_2", "diag_3"], errors="ignore")
    table = table.iloc[rng.permutation(len(table))[: 4 * size]].reset_index(drop=True)
    features, (y, classes) = table.drop(columns=label), pd.factorize(table[label], sort=True)
    options = ["--label", label]
    if "text" in features:
        here = Path(__file__).resolve()
        options += [
            "--model",
            f"{here}:BagOfWords({len(classes)})",
            "--transform",
            f"{here}:tokens",
        ]
        return table, tokens(features), y, lambda: BagOfWords(len(classes)), size, recipe, options
    if name != "location":
        numbers = features.select_dtypes("number")
        scaled = (numbers - numbers[:size].mean()) / numbers[:size].std(ddof=0).replace(0, 1)
        features = pd.get_dummies(features.assign(**scaled))
    if name == "diabetes":
        # Some of its categories are so rare that the shadow data lacks them.
        (out / "inputs.txt").write_text("\n".join(features.columns))
        options += ["--columns", "inputs.txt"]
    x = features.to_numpy(np.float32)
    return table, x, y, lambda: dense(x.shape[1], len(classes)), size, recipe, options


def image_task(data, name, rng, out):
    file, size, recipe = IMAGES[name]
    if file:
        images, y = (np.load(data / file)[key] for key in "xy")
    else:
        raw = [data / f"mnist/t10k-{part}-ubyte.gz" for part in ("images-idx3", "labels-idx1")]
        pixels, labels = (np.frombuffer(gzip.decompress(p.read_bytes()), np.uint8) for p in raw)
        images, y = pixels[16:].reshape(-1, 28, 28), labels[8:].astype(np.int64)
    order = rng.permutation(len(y))[: 4 * size]
    images, y = images[order], y[order]
    x, options = images.astype(np.float32) / 255, []
    if "cifar" in name:
        x, options = (x.transpose(0, 3, 1, 2).copy() - 0.5) / 0.25, ["--normalize", "0.5,0.25"]
    if name == "cifar-cnn":
        options += ["--model", f"{Path(__file__).resolve()}:SmallCnn(width=16)"]
    if name == "cifar-resnet":
        import timm

        base = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
        torch.save(base, out / "base.pt")
        options += ["--init", "base.pt"]

    def build():
        if name == "cifar-resnet":
            model = timm.create_model("resnet18", num_classes=10)
            model.load_state_dict({k: v for k, v in base.items() if "fc" not in k}, strict=False)
            return model
        if name == "cifar-cnn":
            return SmallCnn()
        return dense(784, y.max() + 1, ACTIVATIONS[f"{name}-relu".split("-")[1]])

    return (images, y), x, y, build, size, recipe, options


def fit(model, x, y, optimizer, lr, epochs, batch_size):
    kind = torch.optim.SGD if optimizer == "sgd" else torch.optim.Adam
    step = kind(model.parameters(), lr)
    for _ in range(epochs):
        for rows in torch.randperm(len(y)).split(batch_size):
            step.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            step.step()
    return model


def make(data, out, name, seed=0, holdout=False):
    """Writes the checkpoints and the sets. Returns an audit's options, and the true recipe's."""
    out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    task = table_task(data, name, rng, out) if name in TABLES else image_task(data, name, rng, out)
    records, x, y, build, size, recipe, options = task
    x, y, cut = torch.tensor(x), torch.tensor(y), max(200, size // 10)
    before = fit(build(), x[:size], y[:size], *recipe)
    brief = (*recipe[:2], 1, recipe[3])
    models = {
        "before": before,
        "retrained": fit(build(), x[cut:size], y[cut:size], *recipe),
        "finetuned": fit(copy.deepcopy(before), x[cut:size], y[cut:size], *brief),
    }
    for role, model in models.items():
        torch.save(model.state_dict(), out / f"{role}.pt")
    torch.save(models["finetuned"], out / "module.pt")
    torch.save((x.numpy(), y.numpy(), size, recipe), out / "task.pt")
    suffix = "csv" if name in TABLES else "npz"
    sets = {"forget": slice(cut), "retain": slice(cut, size), "shadow": slice(size, None)}
    if holdout:
        sets |= {"holdout": slice(size, 2 * size), "shadow": slice(2 * size, None)}
        options += ["--holdout", f"holdout.{suffix}"]
    for role, rows in sets.items():
        if name in TABLES:
            records[rows].to_csv(out / f"{role}.csv", index=False)
        else:
            np.savez(out / f"{role}.npz", x=records[0][rows], y=records[1][rows])
    options += ["--forget", f"forget.{suffix}", "--shadow", f"shadow.{suffix}"]
    flags = ["--optimizer", "--lr", "--epochs", "--batch-size", "--momentum", "--train-size"]
    given = [str(word) for pair in zip(flags, [*recipe, 0, size], strict=True) for word in pair]
    return options, ["--retain", f"retain.{suffix}"], given


if __name__ == "__main__":
    print(*make(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]), sep="\n")
