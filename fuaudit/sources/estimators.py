"""A pair of fitted scikit-learn estimators."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from fuaudit.audit.case import Case
from fuaudit.audit.result import Input
from fuaudit.data.cells import spelling
from fuaudit.data.dataset import people_of
from fuaudit.data.encoding import Encoding, Numbers
from fuaudit.data.records import Records
from fuaudit.data.tensors import serialise
from fuaudit.errors import InputError, Problems, some
from fuaudit.settings import Settings
from fuaudit.simulation.engine.task import Recipe
from fuaudit.simulation.families.estimators import Estimator, Forest, Logistic, Parameters, Tree
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.own_training import OwnTraining
from fuaudit.simulation.unlearners import mixed_unlearners
from fuaudit.sources.detection import prechecks
from fuaudit.sources.detection.sets import Sets
from fuaudit.sources.training import case_of_sets, share_out

KINDS: dict[type, type[Estimator]] = {own.kind: own for own in (Logistic, Tree, Forest)}
# These change no model, and a shadow must neither share its seed nor take all the cores.
NOT_COPIED = {"random_state", "n_jobs", "verbose", "warm_start"}


def is_estimator(model: object) -> bool:
    return hasattr(model, "get_params")


def estimator_case(
    before: Any, after: Any, sets: Sets, settings: Settings, held: Collection[str]
) -> tuple[Case, dict[str, Input]]:
    _check(before, after, settings, held)
    classes = [spelling(label) for label in before.classes_]
    encoding = Encoding(classes=classes)
    records, seed = _records(before, sets, encoding, settings), settings.audit.seed
    parameters = {k: v for k, v in before.get_params().items() if k not in NOT_COPIED}
    if isinstance(weights := parameters.get("class_weight"), dict):
        parameters["class_weight"] = {classes.index(spelling(k)): v for k, v in weights.items()}
    problems = Problems()
    sets, notes = prechecks.without_shared(sets, records, problems)
    problems.raise_any()
    learner = KINDS[type(before)](Parameters(**parameters), encoding, records, np.arange(0))
    states = [
        learner.state_of(own, np.searchsorted(before.classes_, own.classes_))
        for own in (before, after)
    ]

    people = people_of(sets.data, settings.data.group)
    shares = share_out(sets, people, False, seed)
    forget, retained = sets.rows["forget"], sets.rows["retain"]
    if not (is_exact := len(retained) > 0):
        size = (
            settings.training.train_size
            or _training_size(before)
            or len(shares.stand_ins) + len(forget)
        )
        known = np.isin(before.classes_, after.classes_)[learner.labels(shares.stand_ins)]
        shares = replace(shares, stand_ins=shares.stand_ins[known])
        retained = shares.stand_ins[: max(1, size - len(forget))]
        notes.append(
            "Shadow data stands in for the retained records. Give retain= for a sharper audit."
        )
    federation = Federation(
        {0: np.concatenate([retained, forget])}, Recipe(), 1, seed, scheme=OwnTraining()
    )
    case = case_of_sets(
        learner,
        states[0],
        states[1],
        sets,
        shares,
        federation=federation,
        unlearners=mixed_unlearners(learner.family),
        exact_references=is_exact,
        people=people,
        assumptions=[
            f"Shadows are {type(before).__name__}s with the before model's parameters.",
            *notes,
        ],
    )
    hashes = [Input(sha256=hashlib.sha256(serialise(own)).hexdigest()) for own in states]
    return case, dict(zip(("before", "after"), hashes, strict=True))


def _training_size(fitted: Any) -> int | None:
    """Trees remember it. Their weighted counts do not: class weights change those."""
    if hasattr(fitted, "estimators_"):
        return 1 + max(int(drawn.max()) for drawn in fitted.estimators_samples_)
    return int(fitted.tree_.n_node_samples[0]) if hasattr(fitted, "tree_") else None


def _check(before: Any, after: Any, settings: Settings, held: Collection[str]) -> None:
    if type(before) not in KINDS or type(after) is not type(before):
        raise InputError(
            f"The models are a {type(before).__name__} and a {type(after).__name__}. Give two of "
            f"one of {some(kind.__name__ for kind in KINDS)}. For a pipeline, give its last step "
            "and the transformed records."
        )
    if not all(np.ndim(getattr(own, "classes_", 0)) == 1 for own in (before, after)):
        raise InputError("The estimators must both be fitted, to one label. Fit them first.")
    names = [
        [*getattr(own, "feature_names_in_", range(own.n_features_in_))] for own in (before, after)
    ]
    if names[0] != names[1] or not np.isin(after.classes_, before.classes_).all():
        raise InputError("The after model has other inputs or new classes. Check the two models.")
    unusable = {*settings.training.given(), *settings.model.given()} - {"train_size", "seed"}
    unusable |= {"normalize", "transform", "classes", "columns"} & {*settings.data.given()}
    unusable |= {"transform", "trainer", "model", "init", "unlearner"} & {*held}
    if unusable or settings.audit.unlearner not in (None, "retrain"):
        raise InputError(
            f"{some(sorted(unusable)) or 'unlearner'}: cannot apply to an estimator. Leave it out."
        )


def _records(before: Any, sets: Sets, encoding: Encoding, settings: Settings) -> Records:
    data = sets.data
    if isinstance(data.features, pd.DataFrame):
        table = data.inputs(settings.data.drop)
        names = [str(name) for name in getattr(before, "feature_names_in_", table.columns)]
        encoding.columns = [Numbers(name=name, fill=np.nan) for name in names]
        x = encoding.encode(data).x
    else:
        x = torch.from_numpy(data.features.astype(np.float32)).flatten(1)
    if x.shape[1] != before.n_features_in_ or not x.isfinite().all():
        raise InputError(
            f"{data.name}: the estimator takes {before.n_features_in_} numbers a record, and these "
            f"have {x.shape[1]}{'' if x.isfinite().all() else ', some missing'}. Give them as it "
            f"got them."
        )
    return Records(x, torch.from_numpy(encoding.class_numbers(data)), data)
