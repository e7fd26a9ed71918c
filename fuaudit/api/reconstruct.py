"""`fuaudit reconstruct`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from fuaudit.api.probed import Probed, read_probed
from fuaudit.data.readers import Source
from fuaudit.data.records import Records
from fuaudit.data.tensors import save_tensors
from fuaudit.defenses import Specs, parse_defenses
from fuaudit.engine.task import Recipe
from fuaudit.errors import FILES_READ, InputError, pick, some
from fuaudit.files import PathLike
from fuaudit.models.checkpoints import Weights, read_checkpoint
from fuaudit.models.loading import misfits, named_as, weights_for
from fuaudit.models.specs import Model
from fuaudit.models.state import on_device, only
from fuaudit.reconstruction.description import describe_labels, describe_records
from fuaudit.reconstruction.detection import trap_signs
from fuaudit.reconstruction.layer import NotApplicable
from fuaudit.reconstruction.recovery import PROBES, Target, recover
from fuaudit.reconstruction.result import ReconstructResult, Threat
from fuaudit.reconstruction.scoring import in_single_rows, score
from fuaudit.reconstruction.simulation import Client, best_plan, usual_traps
from fuaudit.reconstruction.traps import TRAPS
from fuaudit.reconstruction.update import Update, between
from fuaudit.schema import Options, Rate
from fuaudit.seeds import generator

USUAL_BATCH, FEWEST_SHADOW, MOST_SHADOW = 100, 20, 4000


class Asked(Options):
    mode: Literal["passive", "trap"] | None = None
    trap: str | None = None
    probe: str = "best"
    batch_size: PositiveInt | None = Field(default=None, le=20_000)
    epochs: PositiveInt | None = Field(default=None, le=1000)
    local_batch_size: PositiveInt | None = None
    lr: Rate | None = None

    @property
    def recipe(self) -> Recipe | None:
        if not (self.epochs or self.local_batch_size or self.lr):
            return None
        return Recipe(
            lr=self.lr or 0.1, epochs=self.epochs or 1, batch_size=self.local_batch_size or 32
        )


def reconstruct(
    checkpoint: Weights,
    after: Weights | None = None,
    *,
    gradient: Weights | None = None,
    from_client: bool = False,
    data: Source | None = None,
    forget: Source | Sequence[str] | None = None,
    batch_size: int | None = None,
    mode: str | None = None,
    trap: str | None = None,
    probe: str | None = None,
    epochs: int | None = None,
    local_batch_size: int | None = None,
    lr: float | None = None,
    defense: Specs = None,
    save_trap: PathLike | None = None,
    prototypes: bool = False,
    model: Model | None = None,
    config: PathLike | None = None,
    dir: PathLike | None = None,
    seed: int | None = None,
    device: str = "auto",
    force: bool = False,
    **reading: Any,
) -> ReconstructResult:
    """Rebuild records from a pair, from a real `gradient`, or from a simulated client's update.

    `checkpoint` may be a model's name, such as `mlp:1000`, for new weights. `reading` takes
    `label`, `drop`, `classes`, `normalize`, `activation` and `weights_key`, as `attack` does.
    """
    given = {"mode": mode, "trap": trap, "probe": probe, "batch_size": batch_size, "epochs": epochs}
    asked = Asked().under(given | {"local_batch_size": local_batch_size, "lr": lr})
    client = Client(asked.recipe, parse_defenses(defense, "release", "client"))
    if client.defenses and (
        after is not None or gradient is not None or "batch-requests" in str(defense)
    ):
        raise InputError(
            "--defense: here, it must be one that a simulated client puts on its update."
        )
    simulates, seed = after is None and gradient is None, seed or 0
    _check(asked, simulates, after is not None and gradient is not None, forget, save_trap, force)
    probed = read_probed(
        checkpoint,
        after,
        reading | {"data": data, "forget": forget, "model": model},
        config,
        dir,
        seed,
        device,
    )
    if save_trap and Path(save_trap).resolve() in {own.resolve() for own in FILES_READ}:
        raise InputError(f"{save_trap}: is one of the inputs. Give --save-trap another name.")
    count, rng = asked.batch_size, generator(seed, "batch")
    public, true = rng.permutation(probed.public), probed.true
    if simulates:
        count = (count or USUAL_BATCH) * client.multiple
        true, public = _drawn(probed, public, count, asked)
    x = probed.subject.records.x
    target = Target(
        probed.subject.architecture,
        probed.subject.state,
        x[public[:MOST_SHADOW]] if len(public) else _span(x),
    )

    threat: Threat = "checkpoints" if after is not None and not from_client else "honest-update"
    plants = asked.mode == "trap" or asked.trap is not None
    if plants or trap_signs(target.state):
        threat = "planted-trap"
    known: dict[str, Any] = {
        "threat": threat,
        "model": target.architecture.name,
        "seed": seed,
        "assumptions": probed.notes,
        "defenses": [str(own) for own in client.defenses],
    }
    started = time.perf_counter()
    traps: Sequence[str | None] = [None]
    try:
        if plants:
            traps = [asked.trap] if asked.trap else usual_traps(target, client)
        plan = best_plan(target, client, count or 1, traps, asked.probe, seed)
        target, known["trap"] = plan.target, plan.trap
        if save_trap:
            save_tensors(Path(save_trap), target.architecture.as_saved(target.state))
        if simulates:
            update = client.update(target, Records(x[true], probed.subject.records.y[true]), seed)
        else:
            update = _supplied(probed, target, gradient, ascended=threat == "checkpoints")
        found = recover(target, update, count, seed, plan.probe)
    except NotApplicable as reason:
        summary = f"Not applicable. {reason} That does not mean that nothing leaks."
        return ReconstructResult(applicable=False, summary=summary, **known)
    if not found.is_convincing and asked.probe == "best":
        found = replace(found, x=found.x[:0])
    if not len(found.x) and found.first and threat == "planted-trap":
        # Nothing could be verified, but under a trap many rows are records all the same.
        found = recover(target, update, count, seed, "rows")
    known["seconds"] = time.perf_counter() - started
    scored = score(found, x[true], x[public]) if len(true) else None
    known |= describe_labels(probed.subject.classes, target, update, count, prototypes)
    known |= describe_records(
        found, scored, update, probed.subject.encoding, probed.subject.records.source
    )
    if scored and (
        more := int((in_single_rows(target, update, x[true], x[public]) & ~scored.close).sum())
    ):
        known["summary"] += (
            f" But {more:,} further records can be made out in single rows: see --probe rows."
        )
    return ReconstructResult(applicable=True, **known)


def _check(
    asked: Asked,
    simulates: bool,
    has_both: bool,
    forget: object,
    save_trap: PathLike | None,
    force: bool,
) -> None:
    pick(dict.fromkeys(PROBES), asked.probe, "probe")
    pick(TRAPS, asked.trap or "bins", "trap")
    simulating = sorted(
        f"--{name.replace('_', '-')}" for name in asked.given().keys() - {"probe", "batch_size"}
    )
    if has_both:
        raise InputError("Give a second checkpoint or --gradient, not both.")
    if simulating and not simulates:
        raise InputError(f"{some(simulating)}: only for a simulated client. Leave that out.")
    if simulates and forget is not None:
        raise InputError("--forget: is what a real update is scored against. Give that update too.")
    if asked.mode == "passive" and asked.trap:
        raise InputError("--trap: contradicts --mode passive. Leave out one.")
    if save_trap:
        path = Path(save_trap)
        if asked.mode != "trap" and not asked.trap:
            raise InputError("--save-trap: needs --mode trap.")
        if (
            path.suffix != ".safetensors"
            or path.name == "before.safetensors"
            or (path.exists() and not force)
        ):
            raise InputError(
                f"{path}: name a new .safetensors file as --save-trap, or use --force."
            )


def _drawn(
    probed: Probed, public: np.ndarray, count: int, asked: Asked
) -> tuple[np.ndarray, np.ndarray]:
    if not len(public):
        raise InputError(
            "Give --data to simulate a client, or a real update: --gradient FILE or a second "
            "checkpoint."
        )
    needed = count + FEWEST_SHADOW * bool(asked.mode == "trap" or asked.trap)
    if len(public) < needed:
        raise InputError(
            f"--data: has {len(public):,} records, and this needs {needed:,} for the batch"
            f"{' and to tune the trap' * (needed > count)}. Lower --batch-size."
        )
    return public[:count], public[count:]


def _span(x: Tensor) -> Tensor:
    """With no public records, the attacker knows only their shape, and the usual range."""
    return torch.stack([torch.full_like(x[0], end) for end in (0, 1)])


def _supplied(probed: Probed, target: Target, gradient: Weights | None, ascended: bool) -> Update:
    architecture, device = target.architecture, target.shadow.device
    if probed.after:
        end = on_device(weights_for(architecture, probed.after), device)
        return between(architecture, target.state, end, ascended)
    assert gradient is not None
    read = read_checkpoint(gradient, name="the gradient")
    read.check_finite()
    expected = only(architecture.template.state_dict(keep_vars=True), architecture.trained_names)
    tensors = named_as(expected, read, architecture.saved_names)
    if faults := misfits(expected, only(tensors, expected)):
        raise InputError(
            f"{read.name}: {some(faults, 3)}. Save each parameter's gradient under its name."
        )
    return Update(
        on_device({name: t.float() for name, t in only(tensors, expected).items()}, device)
    )
