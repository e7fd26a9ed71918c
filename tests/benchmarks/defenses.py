"""Each defense against an attacker who knows it, and how far a client's own audit can be trusted.

python tests/benchmarks/defenses.py DATA_FOLDER table | bound | defend | verify
"""

import math
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import fuaudit
from fuaudit.api.run_pair import trained_apart
from fuaudit.api.runs import request_in, run_in
from fuaudit.audit.audit import judge_pair
from fuaudit.audit.preparation import prepare
from fuaudit.settings import AuditOptions, Limits, Settings
from fuaudit.simulation.defenses import parse_defenses, training_options
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.unlearners import create_unlearner
from fuaudit.studies.costs import carry_out

FOLDER = Path(sys.argv[1])
RUNS = {
    "MNIST": {"train_size": 2000},
    "Location-30": {"data": FOLDER / "location30/location30.csv.gz", "train_size": 2000},
}
OUTPUTS = ["top-k:1", "top-k:3", "label-only", "noise:0.3", "temperature:4"]
RELEASE = ["clip-noise:0.15", "clip-noise:0.4", "prune:0.6", "quantize:3", "batch-requests:200"]
TRAINING = [
    "update-noise:0.08",
    "weight-decay:0.01",
    "dropout:0.5",
    "label-smoothing:0.1",
    "dp:8",
    "dp-client:8",
]


def audits(arguments, training, releases, outputs, seed, **more):
    """Same-start retraining, which is exact, so that all that is found is the pair's leak."""
    options = training_options(parse_defenses(training, "training"))
    run = run_in(
        Path("unwritten"), Settings(), arguments | options | {"seed": seed}, None, "cpu", False
    )
    arena = trained_apart(run, request_in(run, "client:0", seed), "none")
    method = create_unlearner("retrain", {"same-start": True})
    rivals = [[defended(method, parse_defenses(own, "release"))] for own in [None, *releases]]
    served = [parse_defenses(own, "outputs")[0] for own in outputs]
    case = replace(arena.case, unlearners=rivals[0], rivals=rivals, defenses=served)
    prepared = prepare(case, AuditOptions(attacks=[], seed=seed, shadows=12, **more))
    for at, name in enumerate([training or "none", *releases]):
        after = carry_out(rivals[at][0], arena.deletion(seed)).after
        yield name, judge_pair(prepared.of_rival(at), after, Limits(), {})
        for own in () if at else served:
            yield str(own), judge_pair(prepared.of_rival(0, [own]), after, Limits(), {})


def table(*only):
    for data, arguments in RUNS.items():
        groups = [(None, RELEASE, OUTPUTS), *((own, [], []) for own in TRAINING)]
        groups = [(own, [], []) for own in only] or groups
        for name, result in (own for group in groups for own in audits(arguments, *group, 200)):
            found = {own.name: own for own in result.attacks}
            black = max(
                (found[k] for k in ("calibrated-pair", "label-only") if k in found),
                key=lambda own: own.auc,
            )
            cells = [
                f"{own.auc:.3f} / {own.tpr_at_1pct_fpr:.0%}"
                for own in (black, found["combined-pair"])
            ]
            print(data, name, *cells, f"{result.accuracy['after'].test:.1%}", sep=" | ", flush=True)


def bound():
    for data, arguments in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            made = fuaudit.unlearn("retrain", defense="dp:1", dir=folder, seed=200, **arguments)
            result = fuaudit.attack(made.before, made.after, shadows=8)
        # The forgotten records are in the before model alone, so its epsilon binds them.
        most = math.exp(made.trained.privacy.epsilon)
        attacks = [own for own in result.attacks if own.question != "retained"]
        print(
            f"{data}: AUC up to {max(own.auc for own in attacks):.3f}, bound "
            f"{most / (1 + most):.3f}; "
            f"found at 1% up to {max(own.tpr_at_1pct_fpr for own in attacks):.1%}, bound "
            f"{most:.1f}%",
            flush=True,
        )


def defend():
    with tempfile.TemporaryDirectory() as folder:
        made, started = fuaudit.unlearn("pga", dir=folder), time.perf_counter()
        result = fuaudit.defend(made.before, made.after)
    print(f"{time.perf_counter() - started:.0f} s", result.to_json())


def verify():
    print("run, client, local verdicts, full verdict, influence, deletion AUC, accuracy lost")
    for seed in range(200, 205):
        for client in range(4):
            with tempfile.TemporaryDirectory() as folder:
                made = fuaudit.unlearn(
                    verify=True, forget=f"client:{client}", dir=folder, seed=seed
                )
                row = [seed, client, [own.verdict.value for own in made.attempts]]
                if made.after:
                    full = fuaudit.attack(made.before, made.after, attacks=[], shadows=12)
                    names = ("influence", "deletion_auc", "accuracy_drop")
                    row += [full.verdict, *(round(full.checks[name].value, 3) for name in names)]
                print(*row, flush=True)


if __name__ == "__main__":
    {part.__name__: part for part in (table, bound, defend, verify)}[sys.argv[2]](*sys.argv[3:])
