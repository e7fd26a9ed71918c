"""Audits, through the command line, of the pairs that `plain_pairs.py` trains.

python tests/benchmarks/foreign_pairs.py DATA_FOLDER [NAME ...]
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import plain_pairs

from fuaudit.cli.app import run


def audit(after, options):
    output, started = io.StringIO(), time.perf_counter()
    with contextlib.redirect_stdout(output):
        code = run(["attack", "before.pt", f"{after}.pt", *options, "--json", "-", "--quiet"])
    if code not in (0, 1, 3):
        return f"exit {code}"
    result = json.loads(output.getvalue())
    check = result["checks"]["influence"]
    figures = (
        "" if check["value"] is None else "{value:.2f} ({low:.2f} to {high:.2f})".format(**check)
    )
    doubts = [name for name, control in result["controls"].items() if not control["holds"]]
    return (
        f"{check['verdict']} {figures}, gate {result['verdict']}, "
        f"{time.perf_counter() - started:.0f} s {doubts or ''}\n      "
        + " ".join(result["assumptions"][:2])
    )


def main():
    data = Path(sys.argv[1]).resolve()
    for name in sys.argv[2:] or [*plain_pairs.TABLES, *plain_pairs.IMAGES]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            options, retain, recipe = plain_pairs.make(data, Path(folder), name)
            knowledge = {"recipe and retain": recipe + retain, "neither": []}
            if name.startswith("mnist"):
                knowledge = {"retain": retain}
            options += ["--shadows", "4" if "resnet" in name else "8"]
            print(name, flush=True)
            for known, more in knowledge.items():
                for after in ["finetuned"] + ["retrained"] * (known != "neither"):
                    print(f"  {after}, {known}: {audit(after, options + more)}", flush=True)


if __name__ == "__main__":
    main()
