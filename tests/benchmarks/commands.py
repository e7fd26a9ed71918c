"""Every command as a whole process, on a small input and a large one, and how time grows.

python tests/benchmarks/commands.py DATA_FOLDER each | growth
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PAIR = "before.safetensors after.safetensors"
EACH = [
    "--help",
    "train --data {source} --train-size {size}",
    "unlearn --method federaser --forget client:0",
    f"attack {PAIR} --json result.json --no-gate",
    f"attack {PAIR} --no-gate",
    "report result.json --out report.html",
    "report result.json --out report.pdf",
    f"reconstruct {PAIR}",
    "reconstruct before.safetensors --trap bins",
    "inspect before.safetensors",
    "compare --methods retrain,pga --seeds 1",
    "verifi --method pga",
    f"defend {PAIR} --defense clip-noise:0.3",
    "one-by-one --data {source} --train-size {half}",
    "cache",
    "list",
    "purge",
]


def timed(line, folder):
    """Memory is the peak of the largest process."""
    started, command = time.perf_counter(), [sys.executable, "-m", "fuaudit", *line.split()]
    environment = os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"}
    with Path(folder, "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1, 3), Path(folder, "log").read_text()
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def each(data):
    for source, size in (("adult", 2000), (data / "nsl_kdd/nsl_kdd.csv.gz", 20000)):
        with tempfile.TemporaryDirectory() as folder:
            for template in EACH:
                line = template.format(source=source, size=size, half=min(size, 10000))
                print(f"{line}: {timed(line, folder)}", flush=True)


def growth(data):
    for size, clients, shadows in [
        (2000, 10, 16),
        (20000, 10, 16),
        (2000, 100, 16),
        (2000, 10, 160),
    ]:
        lines = [
            f"train --data {data}/nsl_kdd/nsl_kdd.csv.gz --train-size {size} --clients {clients}",
            "unlearn --method retrain --forget random:0.05",
            f"attack {PAIR} --shadows {shadows}",
        ]
        with tempfile.TemporaryDirectory() as folder:
            times = "; ".join(f"{line.split()[0]} {timed(line, folder)}" for line in lines)
        print(f"{size} records, {clients} clients, {shadows} shadows: {times}", flush=True)


if __name__ == "__main__":
    {"each": each, "growth": growth}[sys.argv[2]](Path(sys.argv[1]).resolve())
