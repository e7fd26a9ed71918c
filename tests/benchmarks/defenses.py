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
from fuaudit.arguments import Arguments
from fuaudit.audit.audit import audit
from fuaudit.runs.opening import request_in, run_in
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.costs import carry_out
from fuaudit.simulation.defenses import parse_defenses, training_options
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.unlearners import create_unlearner
from fuaudit.sources.tables import SharedShadows
from fuaudit.studies.experiment import trained_apart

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
    run = run_in(Arguments.of(arguments | options | {"seed": seed, "dir": "unwritten"}))
    experiment = trained_apart(run, request_in(run, ["client:0"], seed), None, "none")
    method = create_unlearner("retrain", {"same-start": True})
    variants = [[defended(method, parse_defenses(spec, "release"))] for spec in [None, *releases]]
    served = [parse_defenses(spec, "outputs")[0] for spec in outputs]
    case = replace(experiment.case, defenses=served)
    shared = SharedShadows.train(
        case, AuditOptions(attacks=[], seed=seed, shadows=12, **more), variants
    )
    for at, name in enumerate([training or "none", *releases]):
        after = run.learner.model(carry_out(variants[at][0], experiment.deletion(seed)).after)
        yield name, audit([shared.table(after, at)], Limits())
        for defense in () if at else served:
            yield str(defense), audit([shared.table(after, 0, [defense])], Limits())


def table(*only):
    for data, arguments in RUNS.items():
        groups = [(None, RELEASE, OUTPUTS), *((spec, [], []) for spec in TRAINING)]
        groups = [(spec, [], []) for spec in only] or groups
        for name, result in (found for group in groups for found in audits(arguments, *group, 200)):
            found = {attack.name: attack for attack in result.attacks}
            black = max(
                (found[k] for k in ("calibrated-pair", "label-only") if k in found),
                key=lambda attack: attack.auc,
            )
            cells = [
                f"{attack.auc:.3f} / {attack.tpr_at_1pct_fpr:.0%}"
                for attack in (black, found["combined-pair"])
            ]
            print(data, name, *cells, f"{result.accuracy['after'].test:.1%}", sep=" | ", flush=True)


def bound():
    for data, arguments in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            made = fuaudit.unlearn("retrain", defense="dp:1", dir=folder, seed=200, **arguments)
            result = fuaudit.attack(made.before, made.after, shadows=8)
        # The forgotten records are in the before model alone, so its epsilon binds them.
        most = math.exp(made.trained.privacy.epsilon)
        attacks = [attack for attack in result.attacks if attack.question != "retained"]
        print(
            f"{data}: AUC up to {max(attack.auc for attack in attacks):.3f}, bound "
            f"{most / (1 + most):.3f}; "
            f"found at 1% up to {max(attack.tpr_at_1pct_fpr for attack in attacks):.1%}, bound "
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
                row = [seed, client, [attempt.verdict.value for attempt in made.attempts]]
                if made.after:
                    full = fuaudit.attack(made.before, made.after, attacks=[], shadows=12)
                    names = ("influence", "deletion_auc", "accuracy_drop")
                    row += [full.verdict, *(round(full.checks[name].value, 3) for name in names)]
                print(*row, flush=True)


if __name__ == "__main__":
    {part.__name__: part for part in (table, bound, defend, verify)}[sys.argv[2]](*sys.argv[3:])
