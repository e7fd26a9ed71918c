"""A pair of Python objects: scikit-learn estimators, or anything that is a `Model`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from fuaudit.audit.context import Context
from fuaudit.audit.result import Input
from fuaudit.data.cells import spelling
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import Encoding, Numbers, fit_classes
from fuaudit.data.records import Records
from fuaudit.errors import InputError, Problems, some
from fuaudit.models.estimators import Estimator
from fuaudit.models.protocols import Model, Trainable
from fuaudit.models.user_model import UserModel, user_models
from fuaudit.scoring.case import Case
from fuaudit.settings import Settings
from fuaudit.simulation.trainers import Refitter
from fuaudit.simulation.unlearners.retrain import Retrain
from fuaudit.sources.detection import prechecks
from fuaudit.sources.detection.sets import Sets
from fuaudit.sources.training import record_sets, share_out

KINDS = (LogisticRegression, DecisionTreeClassifier, RandomForestClassifier)
ONLY_SCORES = (
    "The audit sees only these models' scores, and not any records that they store but do not use."
)


def is_object(model: object) -> bool:
    return isinstance(model, Model) or hasattr(model, "get_params")


def object_case(
    before: Any, after: Any, sets: Sets, settings: Settings, held: Collection[str]
) -> Case:
    unusable = {*settings.training.given(), *settings.model.given()} - {"train_size", "seed"}
    unusable |= {"normalize", "transform", "classes", "columns"} & {*settings.data.given()}
    unusable |= {"transform", "trainer", "model", "init", "unlearner"} & {*held}
    if unusable or settings.audit.unlearner not in (None, "retrain"):
        raise InputError(
            f"{some(sorted(unusable)) or 'unlearner'}: cannot apply to an estimator. Leave it out."
        )
    is_estimator = not (isinstance(before, Model) or isinstance(after, Model))
    if is_estimator:
        _check_estimators(before, after)
    classes = [*map(spelling, before.classes_)] if is_estimator else fit_classes(sets.data)
    estimator = before if is_estimator else None
    records, problems = _records(estimator, sets.data, classes, settings.data.drop), Problems()
    sets, notes = prechecks.without_shared(sets, records, problems)
    problems.raise_any()
    shares, forget, retained = (
        share_out(sets, settings, False),
        sets.rows["forget"],
        sets.rows["retain"],
    )
    models: Sequence[Estimator | UserModel]
    if is_estimator:
        models = [Estimator(fitted, before.classes_) for fitted in (before, after)]
        notes.insert(0, f"Shadows are {type(before).__name__}s with the before model's parameters.")
    else:
        models = user_models(before, after, records, shares.shadow)
        notes.insert(0, ONLY_SCORES)
    inputs = {"before": Input(sha256=models[0].digest), "after": Input(sha256=models[1].digest)}
    if not (is_exact := len(retained) > 0):
        proxy = shares.proxy
        size = settings.training.train_size or _training_size(estimator) or len(proxy) + len(forget)
        if is_estimator:
            proxy = proxy[np.isin(before.classes_, after.classes_)[records.y.numpy()[proxy]]]
        shares, retained = replace(shares, proxy=proxy), proxy[: max(1, size - len(forget))]
        notes.append(
            "Shadow data serves as a proxy for the retained records. Give retain= for a sharper "
            "audit."
        )
    trainer = Refitter(models[0], records) if isinstance(models[0], Trainable) else None
    context = Context(
        suspects=sets.suspects_are, exact_references=is_exact, inputs=inputs, assumptions=notes
    )
    parts = record_sets(records, sets, shares, {0: np.concatenate([retained, forget])})
    return Case(
        models[0], models[1], parts, context, trainer, [Retrain(same_start=True), Retrain()]
    )


def _training_size(fitted: Any) -> int | None:
    """Trees remember it. Their weighted counts do not: class weights change those."""
    if hasattr(fitted, "estimators_"):
        return 1 + max(int(drawn.max()) for drawn in fitted.estimators_samples_)
    return int(fitted.tree_.n_node_samples[0]) if hasattr(fitted, "tree_") else None


def _check_estimators(before: Any, after: Any) -> None:
    if type(before) not in KINDS or type(after) is not type(before):
        raise InputError(
            f"The models are a {type(before).__name__} and a {type(after).__name__}. Give two of "
            f"one of {some(kind.__name__ for kind in KINDS)}. For a pipeline, give its last step "
            "and the transformed records."
        )
    if not all(np.ndim(getattr(model, "classes_", 0)) == 1 for model in (before, after)):
        raise InputError("The estimators must both be fitted, to one label. Fit them first.")
    old, new = (
        [*getattr(m, "feature_names_in_", range(m.n_features_in_))] for m in (before, after)
    )
    if old != new or not np.isin(after.classes_, before.classes_).all():
        raise InputError("The after model has other inputs or new classes. Check the two models.")


def _records(before: Any, data: Dataset, classes: list[str], drop: list[str]) -> Records:
    """The numbers as they were given, with the columns in the order that the model names."""
    encoding = Encoding(classes=classes)
    if isinstance(data.features, pd.DataFrame):
        names = getattr(before, "feature_names_in_", data.inputs(drop).columns)
        encoding.columns = [Numbers(name=str(name), fill=np.nan) for name in names]
        x = encoding.encode(data).x
        if before is None:
            data = replace(data, features=data.inputs(drop).to_numpy(np.float64))
    else:
        x = torch.from_numpy(data.features.astype(np.float32)).flatten(1)
    if (
        x.shape[1] != (width := getattr(before, "n_features_in_", x.shape[1]))
        or not x.isfinite().all()
    ):
        raise InputError(
            f"{data.name}: the estimator takes {width} numbers a record, and these have "
            f"{x.shape[1]}{'' if x.isfinite().all() else ', some missing'}. Give them as it got "
            "them."
        )
    return Records(x, torch.from_numpy(encoding.class_numbers(data)), data)
