"""A pair that was made elsewhere: reading it, checking it, and planning its audit."""

from dataclasses import replace

import numpy as np
import torch

from fuaudit.audit.case import Case
from fuaudit.audit.preparation import default_shadows
from fuaudit.data.dataset import people_of
from fuaudit.data.matching import draw_alike
from fuaudit.data.requests import Scope
from fuaudit.errors import InputError, Problems
from fuaudit.models.loading import starting_from, weights_for
from fuaudit.models.scores import margins
from fuaudit.models.state import on_device
from fuaudit.references.cache import Cache
from fuaudit.seeds import generator
from fuaudit.settings import Settings
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Need
from fuaudit.sources.detection import prechecks
from fuaudit.sources.detection.detect import (
    TRIAL_RECORDS,
    ExternalPair,
    described,
    detect,
    records_for,
)
from fuaudit.sources.training import case_of_sets, own_trainer, plan_training, share_out

FEWEST_SHADOW_RECORDS = 40


def foreign_case(
    pair: ExternalPair,
    settings: Settings,
    unlearners: list[Unlearner],
    device: torch.device,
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
        own = [margins(logits, labels[rows]) for logits in (old, new)]
        problems.add(prechecks.swapped(own[0], own[1], len(sample), names))
    problems.raise_any()

    people = people_of(sets.data, settings.data.group)
    shares = share_out(sets, people, any(Need.SERVER in own.needs for own in unlearners), seed)
    if not len(sets.rows["retain"]):
        notes.append(
            "Shadow data stands in for the retained records. An attacker who has those may do "
            "better: give --retain."
        )
        classes = np.unique(labels[forget])
        if sets.suspects_are == "forget" and prechecks.is_whole_class(
            old, new, labels[rows], classes
        ):
            kept = ~np.isin(labels[shares.stand_ins], classes)
            shares = replace(shares, stand_ins=shares.stand_ins[kept])
            notes.append(
                "The after model no longer predicts the forgotten records' class, so the whole "
                "class is taken to be deleted."
            )
    # A trainer expects the model's own outputs, not the logits that the audit reads from them.
    raw = trial.candidate.architecture
    trainer = own_trainer(pair.trainer, raw) if pair.trainer else None
    options, shadows = settings.training, settings.audit.shadows
    shadows = default_shadows(len(unlearners)) if shadows is None else shadows
    federation, plan = plan_training(
        engine,
        before,
        sets,
        shares,
        options,
        trainer,
        unlearners[0].scopes == {Scope.CLIENT},
        pair.init is not None,
        shadows,
        seed,
        Cache.opened() if settings.audit.cache else None,
    )
    recipe_given = trainer is not None or {"optimizer", "lr", "epochs"} <= set(options.given())
    return case_of_sets(
        engine,
        before,
        after,
        sets,
        shares,
        federation=federation,
        unlearners=unlearners,
        exact_references=recipe_given and len(sets.rows["retain"]) > 0,
        people=people,
        assumptions=[described(trial), plan, *notes],
    )
