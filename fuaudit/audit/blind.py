"""What can be told without any model. If the inputs alone separate the forget set from the
holdout, an attack's score would measure that difference and not membership."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.case import Case
from fuaudit.audit.intervals import Estimate, auc
from fuaudit.data.matching import draw_alike, mismatch
from fuaudit.data.records import Records
from fuaudit.seeds import derive, generator

COMPONENTS, FITTED_ON, FOLDS = 48, 3000, 5
MOST_RECORDS = 20_000
SHIFTED, CONFOUNDED = 0.55, 0.6
FEWEST_FORGOTTEN, FEWEST_MATCHED = 20, 100


def summarise(records: Records, rows: Rows, seed: int) -> Floats:
    """The leading components of the inputs."""

    def coarse(own: Rows) -> Floats:
        x: Tensor = records.x[own]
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


def balanced(case: Case, seed: int) -> tuple[Case, Estimate, bool]:
    """The case, how well a blind classifier then does, and whether that took a correction.

    The correction compares records only within bands of their cross-fitted chance of being in the
    forget set.
    """
    if len(case.forget) < FEWEST_FORGOTTEN:
        return case, Estimate.undefined(), False
    rng = generator(seed, "blind")
    forget, holdout, shadow = (
        rng.permutation(rows)[:MOST_RECORDS] for rows in (case.forget, case.holdout, case.shadow)
    )
    alike = draw_alike(holdout, forget, case.strata, FITTED_ON, rng)
    if len(alike) < FEWEST_FORGOTTEN:
        return case, Estimate.undefined(), False
    rows = rng.permutation(np.unique(np.concatenate([case.forget, holdout, shadow])))
    summary = summarise(case.learner.records, rows, seed)
    features = np.hstack([summary, np.abs(summary[:, :8]), np.abs(summary).mean(1, keepdims=True)])
    chance, fold = np.zeros(len(case.labels)), _folds(case.groups[rows])
    is_forgotten, is_alike = np.isin(rows, forget), np.isin(rows, alike)
    for own in range(FOLDS):
        fit = (is_forgotten | is_alike) & (fold != own)
        if len(np.unique(is_forgotten[fit])) == 2 and (fold == own).any():
            model = LogisticRegression(C=0.05, solver="newton-cholesky", class_weight="balanced")
            model.fit(features[fit], is_forgotten[fit])
            chance[rows[fold == own]] = model.decision_function(features[fold == own])
    blind = auc(chance[forget], chance[alike])
    if not blind.low > SHIFTED:
        return case, blind, False

    for bands in (6, 4, 3, 2):
        edges = np.quantile(
            chance[forget], np.arange(bands) / bands + 0.02 * (np.arange(bands) == 0)
        )
        kind = np.where(case.kind < 0, -1, case.kind * (bands + 1) + np.digitize(chance, edges))
        own_case = replace(case, kind=kind, holdout=holdout, shadow=shadow)
        matched = [
            draw_alike(r, forget, own_case.strata, FITTED_ON, rng) for r in (holdout, shadow)
        ]
        if (
            min(map(len, matched)) >= FEWEST_MATCHED
            and mismatch(matched[0], forget, own_case.strata) < 0.04
        ):
            return own_case, auc(chance[forget], chance[matched[0]]), True
    return case, blind, False


def _folds(groups: Rows) -> Rows:
    """A person's records share a fold, or the classifier would just recognise the person."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[inverse] % FOLDS)
