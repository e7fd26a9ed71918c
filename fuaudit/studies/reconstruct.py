"""Rebuilding records from a pair, from a real gradient, or from a simulated client's update."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fuaudit.arguments import Arguments, with_keywords
from fuaudit.data.records import Records
from fuaudit.data.tensors import save_tensors
from fuaudit.erasure.saving import check_destination
from fuaudit.errors import InputError, pick, some
from fuaudit.files import PathLike
from fuaudit.models.checkpoints import Weights, read_checkpoint
from fuaudit.models.loading import misfits, named_as, weights_for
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
from fuaudit.seeds import generator
from fuaudit.settings import ProbeOptions, Settings
from fuaudit.simulation.defenses import Specs, parse_defenses
from fuaudit.simulation.engine.task import Recipe
from fuaudit.sources.probed import Probed, read_probed

USUAL_BATCH, FEWEST_SHADOW, MOST_SHADOW = 100, 20, 4000


class Probe(NamedTuple):
    """What `reconstruct` was asked to do."""

    options: ProbeOptions
    after: Weights | None = None
    gradient: Weights | None = None
    from_client: bool = False
    defense: Specs = None
    save_trap: PathLike | None = None
    prototypes: bool = False

    def check(self, arguments: Arguments) -> None:
        asked, simulates = self.options, self.after is None and self.gradient is None
        if self.defense and (not simulates or "batch-requests" in str(self.defense)):
            raise InputError(
                "--defense: here, it must be one that a simulated client puts on its update."
            )
        pick(dict.fromkeys(PROBES), asked.probe, "probe")
        pick(TRAPS, asked.trap or "bins", "trap")
        if not simulates and (unusable := sorted(asked.given().keys() - {"probe", "batch_size"})):
            options = some(f"--{name.replace('_', '-')}" for name in unusable)
            raise InputError(f"{options}: only for a simulated client. Leave that out.")
        if asked.mode == "passive" and asked.trap:
            raise InputError("--trap: contradicts --mode passive. Leave out one.")
        if self.after is not None and self.gradient is not None:
            raise InputError("--gradient: takes the place of a second checkpoint. Give one.")
        if simulates and "forget" in arguments.keywords:
            raise InputError(
                "--forget: is what a real update is scored against. Give that update too."
            )
        if self.save_trap and not asked.plants:
            raise InputError("--save-trap: needs --mode trap.")


def rebuild(checkpoint: Weights, probe: Probe, arguments: Arguments) -> ReconstructResult:
    asked, after, gradient, from_client, defense, save_trap, prototypes = probe
    recipe = Recipe(
        lr=asked.lr or 0.1, epochs=asked.epochs or 1, batch_size=asked.local_batch_size or 32
    )
    trains = asked.epochs or asked.local_batch_size or asked.lr
    client = Client(recipe if trains else None, parse_defenses(defense, "release", "client"))
    probe.check(arguments)
    simulates = after is None and gradient is None
    seed = with_keywords(Settings(), arguments.keywords).audit.seed
    probed = read_probed(checkpoint, after, arguments, seed)
    if save_trap:
        check_destination("--save-trap", Path(save_trap), Path(save_trap).parent, arguments.force)
    count, rng = asked.batch_size, generator(seed, "batch")
    public, true = rng.permutation(probed.public), probed.true
    if simulates:
        count = (count or USUAL_BATCH) * client.multiple
        true, public = _drawn(probed, public, count, asked)
    x = probed.subject.records.x
    target = Target(
        probed.subject.architecture.plain,
        probed.subject.architecture.plain_state(probed.subject.state),
        x[public[:MOST_SHADOW]] if len(public) else _span(x),
    )

    threat: Threat = "checkpoints" if after is not None and not from_client else "honest-update"
    if asked.plants or trap_signs(target.state):
        threat = "planted-trap"
    known: dict[str, Any] = {
        "threat": threat,
        "model": target.architecture.name,
        "seed": seed,
        "assumptions": probed.notes,
        "defenses": [*map(str, client.defenses)],
    }
    started = time.perf_counter()
    traps: Sequence[str | None] = [None]
    try:
        if asked.plants:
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
        known["summary"] += f" Single rows show {more:,} more: see `reconstruct --probe rows`."
    return ReconstructResult(applicable=True, **known)


def _drawn(
    probed: Probed, public: np.ndarray, count: int, asked: ProbeOptions
) -> tuple[np.ndarray, np.ndarray]:
    if not len(public):
        raise InputError(
            "Give --data to simulate a client, or a real update: a second checkpoint, or "
            "`reconstruct --gradient FILE`."
        )
    needed = count + FEWEST_SHADOW * asked.plants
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
        stored = probed.subject.architecture
        end = on_device(stored.plain_state(weights_for(stored, probed.after)), device)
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
