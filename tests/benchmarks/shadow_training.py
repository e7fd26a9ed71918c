"""Shadow training beside a one-at-a-time DataLoader loop, on the same models and records.

python tests/benchmarks/shadow_training.py [cpu|cuda]
"""

import statistics
import sys
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from fuaudit.data.encoding import fit_encoding
from fuaudit.data.readers import read_data
from fuaudit.models.builtin import builtin
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.precision import fast_products
from fuaudit.simulation.engine.task import Recipe, Task

RECORDS, REPEATS = 2000, 3
SETTINGS = [
    ("adult", "mlp:64", 64, Recipe(epochs=5)),
    ("adult", "mlp", 64, Recipe(epochs=5)),
    ("adult", "mlp:64", 64, Recipe("adam", lr=1e-3, epochs=5)),
    ("mnist", "mlp", 32, Recipe(epochs=3)),
    ("mnist", "mlp", 32, Recipe("adam", lr=1e-3, epochs=3)),
    ("mnist", "cnn", 4, Recipe(epochs=2)),
]
ON_A_GPU = [("mnist", "cnn", 64, Recipe(epochs=2)), ("mnist", "resnet18", 8, Recipe(epochs=1))]


def one_at_a_time(architecture, records, samples, recipe, device):
    for seed, rows in enumerate(samples):
        model = architecture.seeded(seed).to(device)
        kind = torch.optim.SGD if recipe.optimizer == "sgd" else torch.optim.Adam
        optimizer = kind(model.parameters(), recipe.lr)
        data = TensorDataset(records.x[rows], records.y[rows])
        loader = DataLoader(data, recipe.batch_size, shuffle=True)
        for _ in range(recipe.epochs):
            for x, y in loader:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
                optimizer.step()


def with_engine(architecture, records, samples, recipe, device):
    engine = Engine(architecture, records, device)
    with fast_products():
        engine.train([Task(engine.initial(i), rows, recipe, i) for i, rows in enumerate(samples)])


def peak(device):
    """Operations a second, in the best of several large products."""
    square, times = torch.randn(3072, 3072, device=device), []
    with fast_products():
        for _ in range(10):
            started = time.perf_counter()
            (square @ square)[0, 0].item()
            times.append(time.perf_counter() - started)
    return 2 * len(square) ** 3 / min(times)


def operations(architecture, records):
    """Per record, forward and backward."""
    with FlopCounterMode(display=False) as counter:
        architecture.seeded(0).eval()(records.x[:1]).sum().backward()
    return counter.get_total_flops()


def main():
    device = resolve_device(sys.argv[1] if len(sys.argv) > 1 else "cpu")
    rng, fastest = np.random.default_rng(0), peak(device)
    print(f"Peak: {fastest / 1e9:.0f} GFLOP/s")
    for name, model, count, recipe in SETTINGS + ON_A_GPU * (device.type == "cuda"):
        data = read_data(name)
        encoding = fit_encoding(data)
        records = encoding.encode(data)
        architecture = builtin(model, records.shape, len(encoding.classes))
        samples = [rng.permutation(len(records))[:RECORDS] for _ in range(count)]
        seconds = {one_at_a_time: [], with_engine: []}
        for repeat in range(REPEATS + 1):
            for train, times in seconds.items():
                started = time.perf_counter()
                train(architecture, records, samples if repeat else samples[:2], recipe, device)
                if device.type == "cuda":
                    torch.cuda.synchronize()
                times.append(time.perf_counter() - started)
        loop, engine = (statistics.median(times[1:]) for times in seconds.values())
        work = operations(architecture, records) * count * RECORDS * recipe.epochs
        print(
            f"{name} {model} {recipe.optimizer}, {count} models: loop {loop:.2f} s, "
            f"engine {engine:.2f} s, {loop / engine:.1f}x, {work / engine / fastest:.0%} of "
            f"the peak",
            flush=True,
        )


if __name__ == "__main__":
    main()
