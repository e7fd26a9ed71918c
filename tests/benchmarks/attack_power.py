"""How strong the attacks are, on an MNIST federation of 2,000 records that loses a client.

python tests/benchmarks/attack_power.py DATA_FOLDER deletion | lira | mismatch

`lira` needs SACRO-ML 2.0: pip install sacroml
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from worlds import CPU, SETTINGS, World, judged

from fuaudit.audit.attacks.lira import likelihood_ratio
from fuaudit.models.builtin import builtin
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.trainers import FederatedTrainer

SETTING = SETTINGS["MNIST, IID clients"]
SEEDS = range(920, 923)


def unlearned(world):
    ascended = world.ascended()
    return {
        "same-start retraining": world.trained(world.retained, world.seed),
        "ascent": ascended,
        "ascent, then recovery training": world.trained(world.retained.continued(2), 7, ascended),
    }


def rates(result, **labels):
    return [
        labels | {"attack": a.name, "auc": a.auc, "tpr": a.tpr_at_1pct_fpr} for a in result.attacks
    ]


def show(rows, *keys):
    print(
        pd.DataFrame(rows)
        .pivot_table(["auc", "tpr"], "attack", list(keys), margins=True)
        .round(3)
        .T.to_string()
    )


def deletion(folder):
    rows, others = [], ["sorted-difference-forest", "gradient-alignment", "row-space", "loss-ratio"]
    for seed in SEEDS:
        world = World(folder, SETTING, seed)
        prepared = world.prepared(world.case(True, "right"), attacks=others)
        for method, after in unlearned(world).items():
            rows += rates(judged(prepared, after), method=method)
    show(rows, "method")


def lira(folder):
    from sacroml.attacks.likelihood_attack import LIRAAttack

    for name in ("MNIST, central", "Adult, central", "Location-30"):
        areas = []
        for seed in SEEDS:
            world = World(folder, SETTINGS[name], seed)
            case = world.case(True, "right")
            prepared = world.prepared(
                case, attacks=["lira-online"], shadows=64, threat="after-only"
            )
            halves, sample = prepared.shadows.online, prepared.target.scorer.sample
            rows, target = halves[0].rows, prepared.target.before
            margins, trained = (
                np.array([h.before for h in halves]),
                np.array([h.trained for h in halves]),
            )
            member = np.isin(rows, sample.forget)
            ours = likelihood_ratio(target.margins[rows], margins, trained)
            with tempfile.TemporaryDirectory() as out:
                peer = LIRAAttack(out, False, mode="online-carlini", fix_variance=True)
                chances = torch.tensor(target.logits[rows]).double().softmax(1).numpy()
                signals = [
                    {at: list(margins[side, at]) for at, side in enumerate(mask.T)}
                    for mask in (~trained, trained)
                ]
                theirs = np.array(peer._compute_scores(sample.labels[rows], chances, *signals)[0])
            scores = judged(prepared, world.before).scores
            default = np.full(len(sample.labels), np.nan)
            default[sample.forget], default[sample.holdout] = (
                side.residual for side in scores.values()
            )
            areas.append(
                [roc_auc_score(member, found) for found in (theirs[:, 1], ours, default[rows])]
            )
        print(
            name,
            "SACRO-ML {:.3f}, lira-online {:.3f}, default {:.3f}".format(*np.mean(areas, 0)),
            flush=True,
        )


def mismatch(folder):
    rows = []
    for seed in SEEDS[:2]:
        world = World(folder, SETTING, seed)
        early = World(folder, replace(SETTING, recipe=replace(SETTING.recipe, lr=0.03)), seed)
        holdout, rest = world.pair_of(world.spare[:3000]), world.pair_of(world.spare[3000:])
        blurred = torch.nn.functional.avg_pool2d(rest[0], 3, 1, 1), rest[1]
        cases = {
            "retained data known": (world, world.case(True, "right")),
            "shadow data only": (world, world.case(False, "right", holdout=holdout, shadow=rest)),
            "blurred shadow data": (
                world,
                world.case(False, "right", holdout=holdout, shadow=blurred),
            ),
            "not converged": (early, early.case(True, "right")),
        }
        for name, (trained, case) in cases.items():
            prepared = trained.prepared(case)
            afters = {
                "untouched": trained.before,
                "same start": trained.trained(trained.retained, trained.seed),
            }
            for kind, after in afters.items():
                result = judged(prepared, after)
                rows += rates(result, case=name, after=kind)
                print(
                    seed, name, kind, "influence:", result.checks["influence"].verdict, flush=True
                )

        case = cases["retained data known"][1]
        deeper = Engine(builtin("mlp:64,64", (1, 28, 28), 10), case.sets.records, CPU)
        other = replace(case, trainer=FederatedTrainer(deeper, case.trainer.federation))
        prepared = world.prepared(other, threat="black-box")
        for kind, after in {
            "untouched": world.before,
            "same start": world.trained(world.retained, seed),
        }.items():
            result = judged(prepared, after)
            rows += rates(result, case="another architecture", after=kind)
            print(
                seed, "another architecture", kind, "influence:", result.checks["influence"].verdict
            )
    print(
        pd.DataFrame(rows)
        .pivot_table(["auc", "tpr"], ["after", "case"], "attack")
        .round(2)
        .to_string()
    )


if __name__ == "__main__":
    {"deletion": deletion, "lira": lira, "mismatch": mismatch}[sys.argv[2]](Path(sys.argv[1]))
