"""scikit-learn's classifiers, trained on all clients' records pooled, as in Chen et al. 2021."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import ConfigDict
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.models.estimators import NEVER
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.simulation.engine.learner import Fitted
from fuaudit.simulation.families import trees
from fuaudit.simulation.families.base import Family, Layout, Stage
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.usercode import running


class Parameters(Options):
    """scikit-learn's own, which it checks."""

    model_config = ConfigDict(extra="allow")

    def given(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Estimator(Family[Parameters]):
    settings = Parameters
    kind: ClassVar[Any]
    usual: ClassVar[dict[str, Any]]

    def fit(self, plan: Federation) -> Iterator[Stage]:
        parameters = self.usual | self.options.given() | {"random_state": plan.sklearn_seed()}
        rows = np.sort(plan.rows)
        with running(self.name, "See scikit-learn's parameters."), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fitted = self.kind(**parameters).fit(self.inputs(rows).numpy(), self.labels(rows))
        yield Stage(self.state_of(fitted), {})

    @abstractmethod
    def state_of(self, fitted: Any) -> State:
        """As tensors, which a run can store."""

    @abstractmethod
    def logits(self, state: State, x: Tensor) -> Floats: ...

    def predict(self, state: State, rows: Rows, shift: Tensor | None = None) -> Predictions:
        logits = self.logits(state, self.inputs(rows, shift))
        return Predictions.from_logits(logits, self.labels(rows))


class Logistic(Estimator):
    family = "logistic"
    summary = "scikit-learn's logistic regression"
    kind = LogisticRegression
    usual: ClassVar[dict[str, Any]] = {"max_iter": 400}

    @property
    def layout(self) -> Layout:
        return {
            "weight": (torch.float32, (self.classes, self.width)),
            "bias": (torch.float32, (self.classes,)),
        }

    def state_of(self, fitted: Any) -> State:
        weight, bias = torch.zeros(self.classes, self.width), torch.full((self.classes,), NEVER)
        bias[fitted.classes_] = 0
        # With two classes it has one row, for the second.
        scored = fitted.classes_[-len(fitted.coef_) :]
        weight[scored] = torch.tensor(fitted.coef_).float()
        bias[scored] = torch.tensor(fitted.intercept_).float()
        return {"weight": weight, "bias": bias}

    def logits(self, state: State, x: Tensor) -> Floats:
        return torch.nn.functional.linear(x, state["weight"], state["bias"]).numpy()


class Tree(Estimator):
    family = "tree"
    summary = "scikit-learn's decision tree, by default of 10 leaves"
    kind = DecisionTreeClassifier
    usual: ClassVar[dict[str, Any]] = {"max_leaf_nodes": 10}

    @property
    def layout(self) -> Layout:
        return trees.tree_layout(self.classes)

    def is_sound(self, state: State) -> bool:
        return trees.are_sound(state, self.width)

    def state_of(self, fitted: Any) -> State:
        every = getattr(fitted, "estimators_", [fitted])
        return trees.joined([trees.nodes_of(tree, fitted.classes_, self.classes) for tree in every])

    def logits(self, state: State, x: Tensor) -> Floats:
        return trees.logits_of(state, x.numpy())


class Forest(Tree):
    family = "forest"
    summary = "scikit-learn's random forest, by default with 30 records a leaf"
    kind = RandomForestClassifier
    usual: ClassVar[dict[str, Any]] = {"min_samples_leaf": 30}

    def model(self, state: State) -> "FittedForest":
        return FittedForest(self, state)


class FittedForest(Fitted[Forest]):
    def trees(self) -> list[bytes]:
        return trees.contents(self.weights)
