"""A fitted scikit-learn classifier. It is only ever cloned, and asked for predictions."""

import hashlib
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning

from fuaudit.arrays import Array
from fuaudit.audit.predictions import Predictions
from fuaudit.models.protocols import Batch
from fuaudit.usercode import running

# The logit of a class that a linear model never saw.
NEVER = -30.0
# Keeps the log of a class finite where a leaf has none of it.
SMOOTHING = 1e-3
# These change no model, and a shadow must neither print nor take all the cores.
RESET = {"n_jobs": None, "verbose": 0, "warm_start": False}


@dataclass(frozen=True)
class Estimator:
    fitted: Any
    classes: Array
    """The before model's, which number the records' labels. Another model may lack some."""

    def score_records(self, batch: Batch) -> Predictions:
        x, is_linear = batch.x.reshape(len(batch.rows), -1), hasattr(self.fitted, "coef_")
        # The columns are in the estimator's order already.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            scores = self.fitted.decision_function(x) if is_linear else self.fitted.predict_proba(x)
        logits = np.full((len(x), len(self.classes)), NEVER * is_linear, np.float32)
        present = np.searchsorted(self.classes, self.fitted.classes_)
        logits[:, present] = scores if scores.ndim == 2 else np.outer(scores, [0, 1])
        return Predictions.from_logits(logits if is_linear else np.log(logits + SMOOTHING), batch.y)

    def train_like(self, batch: Batch, seed: int) -> "Estimator":
        known = self.fitted.get_params()
        reset = {name: value for name, value in RESET.items() if name in known}
        clone = sklearn.clone(self.fitted).set_params(**reset, random_state=seed % 2**32)
        with (
            running(type(clone).__name__, "See scikit-learn's parameters."),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            clone.fit(batch.x.reshape(len(batch.rows), -1), self.classes[batch.y])
        return replace(self, fitted=clone)

    @property
    def recipe(self) -> object:
        return type(self.fitted).__name__, sklearn.__version__, self.fitted.get_params()

    @property
    def weights(self) -> dict[str, Array]:
        if hasattr(self.fitted, "coef_"):
            return {"coefficients": self.fitted.coef_, "intercept": self.fitted.intercept_}
        trees = [tree.tree_ for tree in getattr(self.fitted, "estimators_", [self.fitted])]
        nodes = [np.concatenate(part) for part in zip(*map(_nodes, trees), strict=True)]
        return dict(zip(("feature", "threshold", "counts"), nodes, strict=True))

    @property
    def digest(self) -> str:
        return hashlib.sha256(
            b"".join(part.tobytes() for part in self.weights.values())
        ).hexdigest()

    def trees(self) -> list[bytes]:
        forest = getattr(self.fitted, "estimators_", [])
        return [b"".join(part.tobytes() for part in _nodes(tree.tree_)) for tree in forest]


def _nodes(tree: Any) -> tuple[Array, Array, Array]:
    return tree.feature, tree.threshold, tree.value[:, 0] * tree.weighted_n_node_samples[:, None]
