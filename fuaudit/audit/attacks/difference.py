"""The difference-feature classifiers of Chen et al. 2021, and their single-model baseline.

The paper deletes one record per shadow pair. Here a pair deletes as many as the audited one did.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.attacks.evidence import Attack, Evidence
from fuaudit.audit.table import Pair
from fuaudit.seeds import derive, generator

EXAMPLES_PER_SIDE = 2000
FEWEST_TO_VALIDATE = 40

Construction = Callable[[Floats, Floats], Floats]


def _sorted(construction: Construction) -> Construction:
    """Both posteriors go in the order of the before model's."""

    def construct(before: Floats, after: Floats) -> Floats:
        order = np.argsort(before, axis=1)
        return construction(*(np.take_along_axis(p, order, 1) for p in (before, after)))

    return construct


def _concat(before: Floats, after: Floats) -> Floats:
    return np.hstack([before, after])


sorted_before = _sorted(lambda before, _: before)
CONSTRUCTIONS: dict[str, Construction] = {
    "direct-concat": _concat,
    "sorted-concat": _sorted(_concat),
    "direct-difference": np.subtract,
    "sorted-difference": _sorted(np.subtract),
    "distance": lambda before, after: np.linalg.norm(before - after, axis=1, keepdims=True),
}
CLASSIFIERS: dict[str, Callable[[int], Any]] = {
    "logistic": lambda _: make_pipeline(StandardScaler(), LogisticRegression(max_iter=400)),
    "tree": lambda seed: DecisionTreeClassifier(max_leaf_nodes=10, random_state=seed),
    "forest": lambda seed: RandomForestClassifier(500, min_samples_leaf=30, random_state=seed),
    "mlp": lambda seed: MLPClassifier(
        early_stopping=True, learning_rate_init=0.01, random_state=seed
    ),
}


def _score(construct: Construction, classifier: str, evidence: Evidence) -> Floats:
    def features(pair: Pair, rows: Rows) -> Floats:
        logits = np.array([pair.before.logits[rows], pair.after.logits[rows]], np.float64)
        return construct(*softmax(logits, axis=2))

    rng = generator(evidence.seed, "difference")
    deleted, unseen = [], []
    for pair in evidence.shadows:
        most = -(-EXAMPLES_PER_SIDE // len(evidence.shadows))
        count = min(most, len(pair.deleted), len(pair.unseen))
        deleted.append(features(pair, rng.permutation(pair.deleted)[:count]))
        unseen.append(features(pair, rng.permutation(pair.unseen)[:count]))
    x = np.concatenate(deleted + unseen)
    model = CLASSIFIERS[classifier](derive(evidence.seed, classifier) % 2**32)
    if classifier == "mlp" and len(x) < FEWEST_TO_VALIDATE:
        model.set_params(early_stopping=False)
    model.fit(x, np.arange(len(x)) < len(x) / 2)
    return np.asarray(model.predict_proba(features(evidence.target, evidence.suspects))[:, 1])


BASELINES = {
    classifier: Attack(
        f"before-only-{classifier}",
        "baseline",
        f"The before model's sorted posterior, by {classifier}",
        partial(_score, sorted_before, classifier),
        needs=("shadows", "logits"),
    )
    for classifier in CLASSIFIERS
}
DIFFERENCE_ATTACKS = [
    Attack(
        f"{name}-{classifier}",
        "deletion",
        f"Chen et al.: {name.replace('-', ' ')} of the two posteriors, by {classifier}",
        partial(_score, construct, classifier),
        needs=("shadows", "logits"),
        baseline=BASELINES[classifier],
    )
    for name, construct in CONSTRUCTIONS.items()
    for classifier in CLASSIFIERS
]
