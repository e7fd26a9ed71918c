"""A user's own object as a `Model`. A mistake in it is bad input, and must never look private."""

import hashlib
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import cloudpickle
import numpy as np

from fuaudit.arrays import Array, Floats, Rows, by_group
from fuaudit.audit.predictions import Predictions
from fuaudit.data.records import Records
from fuaudit.errors import InputError
from fuaudit.models.protocols import Batch
from fuaudit.usercode import running

TRIAL_RECORDS, FEWEST_OF_A_CLASS = 200, 10
# As shares of the margins' size. A GPU's arithmetic does not repeat exactly.
ROUNDING, REPEATABLE = 1e-4, 0.02


@dataclass(frozen=True)
class UserBatch:
    x: Array
    y: Rows


@dataclass(frozen=True, eq=False)
class UserModel:
    """It shows none of the object's other attributes, whose names may match a protocol's."""

    wrapped: Any

    def score_records(self, batch: Batch) -> Predictions:
        with running(self.named("score_records")):
            found = self.wrapped.score_records(_as_given(batch))
        if not isinstance(found, Predictions):
            raise InputError(
                f"{self.named('score_records')}: returned a {type(found).__name__}. Return "
                "fuaudit.Predictions.from_logits(...) or .from_scores(...)."
            )
        count = len(batch.rows)
        if not found.margins.shape == found.utility.shape == (count,) == found.logits.shape[:1]:
            raise InputError(
                f"{self.named('score_records')}: for {count} records, its scores have the shape "
                f"{found.margins.shape} and its utility {found.utility.shape}. Give one a record."
            )
        if not np.isfinite([found.margins, found.utility]).all():
            raise InputError(
                f"{self.named('score_records')}: gave NaN or infinite scores. Keep them finite, "
                "also for perturbed records and for shadows, as with log(p + 0.001)."
            )
        return found

    def named(self, method: str) -> str:
        return f"{type(self.wrapped).__name__}.{method}"

    @property
    def digest(self) -> str:
        with running(f"Pickling {type(self.wrapped).__name__}", "Keep only the model in it."):
            return hashlib.sha256(cloudpickle.dumps(self.wrapped)).hexdigest()


class TrainableUserModel(UserModel):
    def train_like(self, batch: Batch, seed: int) -> Self:
        return self._trained("train_like", batch, seed)

    def train_more(self, batch: Batch, seed: int) -> Self:
        return self._trained("train_more", batch, seed)

    @property
    def recipe(self) -> object:
        return self.train_like

    def _trained(self, method: str, batch: Batch, seed: int) -> Self:
        with running(self.named(method)):
            # On a copy, since it may train in place. NumPy's older seeds have 32 bits.
            model = getattr(deepcopy(self.wrapped), method)(_as_given(batch), seed % 2**32)
        if not hasattr(model, "score_records"):
            raise InputError(
                f"{self.named(method)}: returned a {type(model).__name__}. Return the new model."
            )
        return replace(self, wrapped=model)


def _as_given(batch: Batch) -> UserBatch:
    """Rounded to float32, a record would no longer match a copy that the model has stored."""
    assert batch.records.source
    x = np.asarray(batch.records.source.features)[batch.rows]
    if batch.shift is not None:
        x = x + batch.shift.numpy().reshape(x.shape)
    return UserBatch(x, batch.y)


def user_models(before: Any, after: Any, records: Records, spare: Rows) -> list[UserModel]:
    """Training is tried out on a few of the `spare` records."""
    pair = before, after
    if not all(hasattr(model, "score_records") for model in pair):
        raise InputError(
            f"The models are a {type(before).__name__} and a {type(after).__name__}, and only one "
            "has score_records. Give two of one kind."
        )
    abilities = [hasattr(model, name) for model in pair for name in ("train_like", "train_more")]
    if not any(abilities):
        return [*map(UserModel, pair)]
    if not all(abilities):
        raise InputError(
            "Shadows need train_like, and the relearning test needs train_more. Give both models "
            "both methods. For a model that is fitted in one step, the two are the same."
        )
    models = [*map(TrainableUserModel, pair)]
    classes = by_group(spare, Batch(records, spare).y).values()
    each = max(FEWEST_OF_A_CLASS, TRIAL_RECORDS // len(classes))
    trial = Batch(records, np.sort(np.concatenate([rows[:each] for rows in classes])))
    _check_training(models[0], models[1], trial)
    return [*models]


def _check_training(before: TrainableUserModel, after: TrainableUserModel, batch: Batch) -> None:
    """Shadows that kept anything of the before model would hold the forgotten records, and so
    make an after model that holds them look clean."""
    name = before.named("train_like")
    original, first = _margins(before, batch), before.train_like(batch, 0)
    fresh = _margins(first, batch)
    noise = _gap(fresh, _margins(before.train_like(batch, 0), batch))
    of_after = _gap(fresh, _margins(after.train_like(batch, 0), batch))
    before.train_like(batch, 1)
    if max(_gap(original, _margins(before, batch)), _gap(fresh, _margins(first, batch))) > ROUNDING:
        raise InputError(
            f"{name}: other models' scores changed while it ran. Keep each model's weights in its "
            "own object, and score without dropout."
        )
    if noise > REPEATABLE:
        raise InputError(f"{name}: gives another model each time. Draw all from its seed.")
    if of_after > 3 * noise + ROUNDING:
        raise InputError(
            f"{name}: gives one model when called on the before model, and another on the after "
            "model. Start from new weights, and use the before model's settings in both."
        )


def _margins(model: UserModel, batch: Batch) -> Floats:
    return model.score_records(batch).margins


def _gap(first: Floats, second: Floats) -> float:
    return float(np.abs(first - second).mean() / (np.abs(first).mean() + 1e-12))
