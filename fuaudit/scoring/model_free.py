"""The model-free baseline. If the inputs alone separate the forget set from the
holdout, an attack's score would measure that difference and not membership."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from torch import Tensor, nn

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.intervals import Estimate, auc
from fuaudit.data.matching import draw_alike, mismatch
from fuaudit.data.records import Records
from fuaudit.scoring.case import RecordSets
from fuaudit.seeds import derive, generator

COMPONENTS, FITTED_ON, FOLDS = 48, 3000, 5
MOST_RECORDS = 20_000
SHIFTED = 0.55
FEWEST_FORGOTTEN, FEWEST_MATCHED = 20, 100


def principal_components(records: Records, rows: Rows, seed: int) -> Floats:
    """The leading components of the inputs."""

    def coarse(chunk: Rows) -> Floats:
        x: Tensor = records.x[chunk]
        if not x.is_floating_point():
            words = x.flatten(1) % 512
            x = torch.zeros(len(x), 512, device=x.device).scatter_(1, words, 1)
        elif x.ndim == 4 and x[0].numel() > 1024:
            x = nn.functional.adaptive_avg_pool2d(x, (min(16, x.shape[2]), min(16, x.shape[3])))
        # Tempered, so that no wide column fills the components.
        return torch.asinh(x.flatten(1)).cpu().numpy()

    first = coarse(rows[:FITTED_ON])
    solver = PCA(min(COMPONENTS, *first.shape), random_state=derive(seed, "summary") % 2**32)
    solver.fit(first)
    chunks = np.array_split(rows, -(-len(rows) // 1000))
    summary = np.concatenate([solver.transform(coarse(chunk)) for chunk in chunks])
    return np.asarray(summary / (summary.std(0) + 0.01 * summary.std() + 1e-12), np.float64)


def balanced(sets: RecordSets, seed: int) -> tuple[RecordSets, Estimate]:
    """The sets, corrected if they differ, and the AUC of a classifier of their inputs alone.

    The correction compares records only within bands of their cross-fitted chance of being in the
    forget set.
    """
    if len(sets.forget) < FEWEST_FORGOTTEN:
        return sets, Estimate.undefined()
    rng = generator(seed, "blind")
    forget, holdout, shadow = (
        rng.permutation(rows)[:MOST_RECORDS] for rows in (sets.forget, sets.holdout, sets.shadow)
    )
    alike = draw_alike(holdout, forget, sets.strata, FITTED_ON, rng)
    if len(alike) < FEWEST_FORGOTTEN:
        return sets, Estimate.undefined()
    rows = rng.permutation(np.unique(np.concatenate([sets.forget, holdout, shadow])))
    summary = principal_components(sets.records, rows, seed)
    features = np.hstack([summary, np.abs(summary[:, :8]), np.abs(summary).mean(1, keepdims=True)])
    chance, groups = np.zeros(len(sets.labels)), sets.groups[rows]
    is_forgotten, is_alike = np.isin(rows, forget), np.isin(rows, alike)
    # A person's records share a fold, or the classifier would just recognise the person.
    folds = GroupKFold(FOLDS).split(rows, groups=groups) if len(np.unique(groups)) >= FOLDS else ()
    for others, fold in folds:
        fit = others[(is_forgotten | is_alike)[others]]
        if len(np.unique(is_forgotten[fit])) == 2:
            model = LogisticRegression(C=0.05, solver="newton-cholesky", class_weight="balanced")
            model.fit(features[fit], is_forgotten[fit])
            chance[rows[fold]] = model.decision_function(features[fold])
    baseline = auc(chance[forget], chance[alike])
    if not baseline.low > SHIFTED:
        return sets, baseline

    for bands in (6, 4, 3, 2):
        edges = np.quantile(
            chance[forget], np.arange(bands) / bands + 0.02 * (np.arange(bands) == 0)
        )
        kind = np.where(sets.kind < 0, -1, sets.kind * (bands + 1) + np.digitize(chance, edges))
        banded = replace(sets, kind=kind, holdout=holdout, shadow=shadow)
        matched = [draw_alike(r, forget, banded.strata, FITTED_ON, rng) for r in (holdout, shadow)]
        if (
            min(map(len, matched)) >= FEWEST_MATCHED
            and mismatch(matched[0], forget, banded.strata) < 0.04
        ):
            return banded, auc(chance[forget], chance[matched[0]])
    return sets, baseline
