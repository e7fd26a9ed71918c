"""A pair of networks that was made elsewhere: reading it, checking it, and planning its audit."""

from dataclasses import replace

import numpy as np
import torch

from fuaudit.audit.context import Context
from fuaudit.audit.predictions import margins
from fuaudit.data.matching import draw_alike
from fuaudit.data.requests import Scope
from fuaudit.errors import InputError, Problems
from fuaudit.models.loading import starting_from, weights_for
from fuaudit.models.state import on_device
from fuaudit.scoring.case import Case
from fuaudit.seeds import generator
from fuaudit.settings import Settings
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.trainers import FederatedTrainer
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Need
from fuaudit.simulation.unlearners.suitability import Situation
from fuaudit.sources.detection import prechecks
from fuaudit.sources.detection.detect import (
    TRIAL_RECORDS,
    ExternalPair,
    described,
    detect,
    records_for,
)
from fuaudit.sources.tables import default_shadows
from fuaudit.sources.training import Hints, own_trainer, plan_training, record_sets, share_out

FEWEST_SHADOW_RECORDS = 40


def network_case(
    pair: ExternalPair, settings: Settings, unlearners: list[Unlearner], device: torch.device
) -> Case:
    sets, seed, problems = pair.sets, settings.audit.seed, Problems()
    if len(sets.rows["shadow"]) < FEWEST_SHADOW_RECORDS:
        raise InputError(
            f"{sets.names['shadow']}: has {len(sets.rows['shadow'])} records, too few to train "
            "shadows on. Give about as many as the model trained on."
        )
    trial, left_open = detect(pair, settings, device, problems)
    records = records_for(trial, sets)
    architecture = trial.architecture
    if pair.init:
        with problems.noted():
            architecture = starting_from(architecture, pair.init, trial.candidate.before)
    sets, notes = prechecks.without_shared(sets, records, problems)
    notes += left_open

    engine = Engine(architecture, records, device)
    before = on_device(trial.candidate.before, device)
    after = on_device(weights_for(architecture, pair.after), device)
    forget, labels, rng = sets.rows["forget"], records.y.numpy(), generator(seed, "prechecks")
    sample = rng.permutation(forget)[:TRIAL_RECORDS]
    rows = np.concatenate([sample, draw_alike(sets.unseen, sample, labels, TRIAL_RECORDS, rng)])
    old, new = engine.logits(before, rows), engine.logits(after, rows)
    if sets.suspects_are == "forget" and len(rows) > len(sample) and np.isfinite([old, new]).all():
        names = (pair.before.name, pair.after.name)
        scores = [margins(logits, labels[rows]) for logits in (old, new)]
        problems.add(prechecks.swapped(scores[0], scores[1], len(sample), names))
    problems.raise_any()

    shares = share_out(sets, settings, any(Need.SERVER in method.needs for method in unlearners))
    if not len(sets.rows["retain"]):
        notes.append(
            "Shadow data serves as a proxy for the retained records. An attacker who has those may "
            "do better: give --retain."
        )
        classes = np.unique(labels[forget])
        if sets.suspects_are == "forget" and prechecks.is_whole_class(
            old, new, labels[rows], classes
        ):
            kept = ~np.isin(labels[shares.proxy], classes)
            shares = replace(shares, proxy=shares.proxy[kept])
            notes.append(
                "The after model no longer predicts the forgotten records' class, so the whole "
                "class is taken to be deleted."
            )
    # A trainer expects the model's own outputs, not the logits that the audit reads from them.
    raw = trial.candidate.architecture
    trainer = own_trainer(pair.trainer, raw) if pair.trainer else None
    shadows = settings.audit.shadows
    shadows = default_shadows(len(unlearners)) if shadows is None else shadows
    of_clients = unlearners[0].scopes == {Scope.CLIENT}
    hints = Hints(trainer, of_clients, pair.init is not None, shadows)
    federation, plan = plan_training(engine.model(before), sets, shares, settings, hints)
    parts = record_sets(records, sets, shares, federation.clients)
    is_client = any(np.array_equal(rows, forget) for rows in federation.clients.values())
    if of_clients and not is_client:
        raise InputError(
            f"--unlearner {unlearners[0].label}: removes a whole client. Give --clients and "
            "--rounds."
        )
    amounts_to = {
        Scope.CLIENT: is_client,
        Scope.CLASS: len(parts.deleted_classes),
        Scope.RECORDS: 1,
    }
    Situation(engine, federation, {*filter(amounts_to.get, amounts_to)}).require(unlearners[0])
    has_recipe = trainer is not None or {"optimizer", "lr", "epochs"} <= set(
        settings.training.given()
    )
    context = Context(
        suspects=sets.suspects_are,
        exact_references=has_recipe and len(sets.rows["retain"]) > 0,
        assumptions=[described(trial), plan, *notes],
    )
    models = engine.model(before), engine.model(after)
    return Case(*models, parts, context, FederatedTrainer(engine, federation), unlearners)
