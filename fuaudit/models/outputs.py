"""Turning whatever a model returns into logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fuaudit.models.architecture import Architecture


class TwoClasses(nn.Module):
    """One logit as two, on which cross-entropy equals binary cross-entropy."""

    def forward(self, logit: Tensor) -> Tensor:
        return nn.functional.pad(logit, (1, 0))


@dataclass(frozen=True)
class Reading:
    """Which part of the output to read, and as what. Log-probabilities are logits already."""

    part: int | str | None
    kind: Literal["logits", "probabilities", "sigmoids"]

    def logits(self, output: Any) -> Tensor:
        scores = _parts(output)[self.part].float()
        scores = scores[:, None] if scores.ndim == 1 else scores
        if self.kind == "probabilities":
            scores = scores.clamp_min(torch.finfo(scores.dtype).tiny).log()
        elif self.kind == "sigmoids":
            scores = torch.logit(scores, eps=1e-7)
        return TwoClasses().forward(scores) if scores.shape[1] == 1 else scores

    def __str__(self) -> str:
        return self.kind if self.part is None else f"{self.kind} in part {self.part!r}"


def _parts(output: Any) -> dict[int | str | None, Tensor]:
    # An object counts as its logits, since some models return one only while training.
    output = getattr(output, "logits", output)
    if isinstance(output, Tensor):
        # A bare squeeze() leaves a single record without its axis.
        return {None: output.reshape(1) if output.ndim == 0 else output}
    if isinstance(output, Mapping):
        items = [("logits", output["logits"])] if "logits" in output else list(output.items())
    elif isinstance(output, tuple | list):
        items = list(enumerate(output))
    else:
        items = list(vars(output).items())
    return {part: value for part, value in items if isinstance(value, Tensor)}


def in_training(output: Any) -> Tensor:
    """The logits of a model that adds auxiliary outputs while it trains, as GoogLeNet does."""
    return output if isinstance(output, Tensor) else next(iter(_parts(output).values()))


def readings(output: Any, records: int) -> list[Reading]:
    """Each way in which this output of a trained model could hold its class scores."""
    found = []
    for part, scores in _parts(output).items():
        if not scores.is_floating_point() or scores.ndim not in (1, 2) or len(scores) != records:
            continue
        scores = scores.reshape(records, -1).float()
        if not (scores.min() >= 0 and scores.max() <= 1):
            found.append(Reading(part, "logits"))
        elif scores.shape[1] > 1 and (scores.sum(1) - 1).abs().max() < 1e-2:
            found.append(Reading(part, "probabilities"))
        else:
            found.append(Reading(part, "sigmoids"))
    return found


def returning_logits(architecture: Architecture, reading: Reading, output: Any) -> Architecture:
    if reading == Reading(None, "logits") and reading.logits(output) is output:
        return architecture

    def convert(module: nn.Module) -> None:
        module.register_forward_hook(lambda _module, _inputs, returned: reading.logits(returned))

    return architecture.then(convert)


@torch.no_grad()
def reading_logits(architecture: Architecture, sample: Tensor, classes: int) -> Architecture:
    """For a model that is yet to be trained: it must return logits or probabilities per class."""
    output = architecture.template.eval()(sample)
    for reading in readings(output, len(sample)):
        # Untrained logits are often small, and then look like sigmoids.
        if reading.kind == "sigmoids":
            reading = Reading(reading.part, "logits")
        if reading.logits(output).shape[1] == classes:
            return returning_logits(architecture, reading, output)
    raise ValueError(f"it returns no scores for {classes} classes")
