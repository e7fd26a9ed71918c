"""Defenses in training. Each stands for some of the training options."""

from typing import Any, ClassVar

from pydantic import Field, PositiveFloat

from fuaudit.simulation.defenses.base import Defense, Stage


class TrainingDefense(Defense):
    stage: ClassVar[Stage] = "training"

    def options(self) -> dict[str, Any]:
        (value,) = self.model_dump().values()
        return {self.name.replace("-", "_"): value}


class WeightDecay(TrainingDefense):
    name = "weight-decay"
    summary = "Shrinks the weights at each step"
    rate: float = Field(ge=0, le=1)


class Dropout(TrainingDefense):
    name = "dropout"
    summary = "Drops that share of the hidden inputs of each dense layer"
    share: float = Field(ge=0, lt=1)


class LabelSmoothing(TrainingDefense):
    name = "label-smoothing"
    summary = "Spreads that share of each label over all classes"
    share: float = Field(ge=0, lt=1)


class UpdateNoise(TrainingDefense):
    name = "update-noise"
    summary = "Each client adds normal noise to each update. It has no epsilon"
    sigma: float = Field(ge=0, le=1000)


class DpSgd(TrainingDefense):
    name = "dp"
    summary = "DP-SGD at each client. Epsilon protects one record, from the server too"
    unit: ClassVar[str] = "record"
    epsilon: float = Field(gt=0, le=1000)
    clip: PositiveFloat | None = None

    def options(self) -> dict[str, Any]:
        return self.model_dump() | {"privacy_unit": self.unit}


class DpFedAvg(DpSgd):
    name = "dp-client"
    summary = "DP-FedAvg. Epsilon protects one whole client, from anyone but the server"
    unit = "client"
