"""The gate on the default run and on ten other seeds, and FedEraser beside retraining.

python tests/benchmarks/default_run.py gate | federaser
"""

import statistics
import sys
import tempfile


def gate():
    import fuaudit

    print("seed  accuracy  untouched  retrained: influence              whole gate")
    for seed in range(11):
        with tempfile.TemporaryDirectory() as folder:
            made = fuaudit.unlearn("retrain", dir=folder, seed=seed)
            untouched = fuaudit.attack(made.before, made.before).checks["influence"]
            retrained = fuaudit.attack(made.before, made.after)
        check = retrained.checks["influence"]
        print(
            f"{seed:4}  {made.trained.test_accuracy:8.1%}  {untouched.verdict:9}  {check.verdict} "
            f"{check.value:5.2f} ({check.low:5.2f} to {check.high:4.2f})  {retrained.verdict:>13}",
            flush=True,
        )


def federaser():
    import fuaudit

    for data in ("mnist", "adult"):
        speedups, gaps, verdicts = [], [], []
        for seed in range(5):
            with tempfile.TemporaryDirectory() as folder:
                fuaudit.train(data=data, dir=folder, seed=seed)
                slow, fast = (
                    fuaudit.unlearn(method, forget="client:0", dir=folder, force=True)
                    for method in ("retrain", "federaser")
                )
                audit = fuaudit.attack(fast.before, fast.after, attacks=[])
            speedups.append(slow.seconds / fast.seconds)
            gaps.append(100 * (slow.accuracy["after"].test - fast.accuracy["after"].test))
            verdicts.append(f"{audit.verdict} ({audit.checks['influence'].value:.2f})")
        print(
            f"{data}: {statistics.median(speedups):.1f}x faster ({min(speedups):.1f} to "
            f"{max(speedups):.1f}), {min(gaps):.1f} to {max(gaps):.1f} points less accurate; "
            f"verdict (influence): {', '.join(verdicts)}",
            flush=True,
        )


if __name__ == "__main__":
    {"gate": gate, "federaser": federaser}[sys.argv[1]]()
