"""The time, as a whole process, to reach the AUC that a peer reaches with 64 shadows.

python tests/benchmarks/speed.py DATA_FOLDER OUT_FOLDER [NAME:SEED:PEER,PEER ...]

Needs `pip install ".[peers]"`. A peer's run is kept in OUT_FOLDER, and not made again.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from plain_pairs import make
from sklearn.metrics import roc_auc_score

RACES = ["adult:0:sacro,art,loop", "diabetes:1:sacro", "location:2:sacro"]
RACES += ["mnist-relu-sgd:0:sacro,art,loop", "pneumonia:1:sacro", "cifar-cnn:0:sacro"]
LADDER = (4, 8, 16, 32, 64)


def timed(command, folder, **environment):
    started = time.perf_counter()
    options = {"cwd": folder, "env": os.environ | environment, "capture_output": True}
    done = subprocess.run([sys.executable, *command], **options)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return time.perf_counter() - started


def peer_seconds(folder, peer):
    kept = folder / f"{peer}.seconds"
    if not kept.exists():
        kept.write_text(str(timed([Path(__file__).resolve().with_name("peers.py"), peer], folder)))
    return float(kept.read_text())


def audit(folder, options, cache, after="finetuned.pt"):
    """The seconds, and each record's score by its place among the peer's."""
    command = ["-m", "fuaudit", "attack", "before.pt", after, *options, "--no-gate"]
    seconds = timed([*command, "--scores", "scores.csv"], folder, XDG_CACHE_HOME=cache)
    return seconds, pd.read_csv(folder / "scores.csv")


def race(data, out, name, seed, peers):
    folder = out / f"{name}-{seed}"
    options = [word for part in make(data, folder, name, seed, holdout=True) for word in part]
    times = {peer: peer_seconds(folder, peer) for peer in peers}
    runs = {}

    def ours(*more):
        if more not in runs:
            with tempfile.TemporaryDirectory() as cache:
                runs[more] = audit(folder, [*options, *more], cache)
                if not more:
                    runs["again"] = audit(folder, options, cache, "retrained.pt")
        return runs[more]

    for peer, seconds in times.items():
        if peer == "loop":
            taken, _ = ours("--shadows", "128")
            print(f"{folder.name}: loop {seconds:.0f} s, 128 shadows {taken:.1f} s")
            continue
        theirs = np.load(folder / f"{peer}.npy")
        taken, scores = ours()
        member = scores["set"] == "forget"
        goal = roc_auc_score(member, theirs[scores["row"] + ~member * len(theirs) // 2])
        print(
            f"{folder.name}: {peer} {goal:.3f} in {seconds:.0f} s; default audit "
            f"{roc_auc_score(member, scores['residual']):.3f} in {taken:.1f} s "
            f"({seconds / taken:.1f}x); again {runs['again'][0]:.1f} s "
            f"({seconds / runs['again'][0]:.1f}x)"
        )
        for shadows in LADDER:
            taken, scores = ours("--threat", "after-only", "--shadows", str(shadows))
            area = roc_auc_score(scores["set"] == "forget", scores["residual"])
            print(f"  after-only, {shadows}: {area:.3f} in {taken:.1f} s ({seconds / taken:.1f}x)")
            if area >= goal:
                break
        sys.stdout.flush()


if __name__ == "__main__":
    for entry in sys.argv[3:] or RACES:
        name, seed, peers = entry.split(":")
        race(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), name, int(seed), peers.split(","))
