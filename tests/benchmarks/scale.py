"""Time and memory for 100,000 rows and for a million, each in a process of its own.

python tests/benchmarks/scale.py

Memory is the peak above that of the loaded libraries.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

EXAMPLE = Path(__file__).resolve().parents[2] / "fixtures" / "adult"


def measure(job, table):
    import fuaudit.api.attack
    from fuaudit.audit.predictions import margins
    from fuaudit.data.encoding import fit_encoding
    from fuaudit.data.readers import read_data
    from fuaudit.models.builtin import builtin
    from fuaudit.simulation.engine.devices import resolve_device
    from fuaudit.simulation.engine.engine import Engine

    loaded, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    if job == "read and score":
        data = read_data(table, "outcome")
        records = fit_encoding(data).encode(data)
        engine = Engine(builtin("mlp", records.shape, 2), records, resolve_device("cpu"))
        margins(engine.logits(engine.initial(0), np.arange(len(data))), records.y.numpy())
    else:
        sets = {"forget": EXAMPLE / "deleted.csv", "retain": EXAMPLE / "kept.csv", "shadow": table}
        recipe = {"optimizer": "adam", "lr": 0.005, "epochs": 30, "batch_size": 64}
        fuaudit.attack(EXAMPLE / "old.pt", EXAMPLE / "new.pt", label="outcome", **sets, **recipe)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - loaded
    print(f"{job}: {time.perf_counter() - started:.2f} s, {peak / 1024:.0f} MB")


def main():
    spare, rng = pd.read_csv(EXAMPLE / "spare.csv"), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for rows in (100_000, 1_000_000):
            table = spare.sample(rows, replace=True, random_state=0)
            table["age"] += rng.uniform(-0.5, 0.5, rows).round(5)
            table.to_csv(Path(folder, "spare.csv"), index=False)
            print(f"{rows:,} rows", flush=True)
            for job in ("read and score", "whole audit"):
                subprocess.run(
                    [sys.executable, __file__, job, Path(folder, "spare.csv")], check=True
                )


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
