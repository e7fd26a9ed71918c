"""Defenses, by where they act."""

from collections.abc import Sequence
from typing import Any

from fuaudit.errors import InputError, pick, some
from fuaudit.simulation.defenses import outputs, training, updates
from fuaudit.simulation.defenses.base import Defense, Stage

_ALL: list[type[Defense]] = [outputs.TopK, outputs.LabelOnly, outputs.Noise, outputs.Temperature]
_ALL += [training.WeightDecay, training.Dropout, training.LabelSmoothing]
_ALL += [training.UpdateNoise, training.DpSgd, training.DpFedAvg]
_ALL += [updates.ClipNoise, updates.Pruning, updates.Quantization, updates.BatchedRequests]
_ALL += [updates.LargerBatch, updates.Aggregation]
DEFENSES = {defense.name: defense for defense in _ALL}
COMMANDS: dict[Stage, str] = {
    "outputs": "attack",
    "training": "train",
    "release": "unlearn",
    "client": "reconstruct",
}
Specs = str | Sequence[str] | None


def parse_defenses(specs: Specs, *stages: Stage) -> list[Defense]:
    """From `NAME[:ARGUMENT,...]`. Those that act at other stages are refused."""
    defenses = []
    for spec in [specs] if isinstance(specs, str) else specs or []:
        name, _, text = spec.strip().lower().partition(":")
        kind, values = pick(DEFENSES, name, "defense"), text.split(",") if text else []
        if kind.stage not in stages:
            fitting = some((other.name for other in _ALL if other.stage in stages), 20)
            command = COMMANDS[kind.stage]
            raise InputError(f"--defense {spec}: is for `{command}`. Here, use {fitting}.")
        needed = sum(field.is_required() for field in kind.model_fields.values())
        if not needed <= len(values) <= len(kind.model_fields):
            raise InputError(f"--defense {spec}: write it as {kind.usage()}.")
        arguments = dict(zip(kind.model_fields, values, strict=False))
        defenses.append(kind.parse(arguments, f"--defense {spec}"))
    if sum(defense.stage == "outputs" for defense in defenses) > 1:
        raise InputError("--defense: give one defense on outputs at a time.")
    return defenses


def training_options(defenses: Sequence[Defense]) -> dict[str, Any]:
    chosen = (defense for defense in defenses if isinstance(defense, training.TrainingDefense))
    return {name: value for defense in chosen for name, value in defense.options().items()}
