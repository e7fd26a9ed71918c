"""A pair that was made elsewhere: reading it, checking it, and planning its audit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fuaudit.audit.case import Case
from fuaudit.audit.matching import draw_alike
from fuaudit.data.dataset import people_of
from fuaudit.data.encoding import positions
from fuaudit.data.records import Records
from fuaudit.engine.engine import Engine
from fuaudit.errors import InputError, Problems, some
from fuaudit.intake import prechecks
from fuaudit.intake.feedings import Transform, feedings, other_normalisations, transformed
from fuaudit.intake.sets import Sets
from fuaudit.intake.training import own_trainer, plan_training, share_out
from fuaudit.intake.trials import Candidate, Trial, Trials
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.loading import starting_from, weights_for
from fuaudit.models.scores import margins
from fuaudit.models.state import on_device, size_in_bytes
from fuaudit.seeds import generator
from fuaudit.settings import Settings
from fuaudit.unlearners.base import Unlearner

TRIAL_RECORDS, TRIAL_RECORDS_IF_LARGE = 2000, 250
LARGE_MODEL = 20 << 20
FEWEST_SHADOW_RECORDS = 40


@dataclass(frozen=True)
class ForeignPair:
    before: Checkpoint
    after: Checkpoint
    architectures: Sequence[Architecture]
    sets: Sets
    init: Checkpoint | None
    transform: Transform | None
    trainer: Callable[..., Any] | None


def foreign_case(
    pair: ForeignPair,
    settings: Settings,
    unlearners: list[Unlearner],
    shadows: int,
    device: torch.device,
) -> Case:
    sets, seed, problems = pair.sets, settings.audit.seed, Problems()
    if len(sets.rows["shadow"]) < FEWEST_SHADOW_RECORDS:
        raise InputError(
            f"{sets.names['shadow']}: has {len(sets.rows['shadow'])} records, too few to train "
            "shadows on. Give about as many as the model trained on."
        )
    trial, equals = _settle(pair, settings, device, problems)
    x = trial.candidate.typed(trial.feeding.encode(np.arange(len(sets.data))))
    records = Records(x, torch.from_numpy(positions(sets.data.labels, trial.classes)))
    architecture = trial.architecture
    if pair.init:
        with problems.noted():
            architecture = starting_from(architecture, pair.init, trial.candidate.before)
    sets, notes = prechecks.without_shared(sets, records, problems)
    if equals:
        notes.append(f"The model computes nearly the same, and fits as well, with {some(equals)}.")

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
    shares = share_out(sets, people, seed)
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
    options = settings.training
    federation, plan = plan_training(
        engine, before, sets, shares, options, trainer, pair.init is not None, shadows, seed
    )
    recipe_given = trainer is not None or {"optimizer", "lr", "epochs"} <= set(options.given())
    return Case(
        engine,
        before,
        after,
        forget=forget,
        holdout=shares.holdout,
        shadow=shares.shadow,
        stand_ins=shares.stand_ins,
        kind=sets.kind,
        federation=federation,
        unlearners=unlearners,
        row_in_file=sets.row_in_file,
        exact_references=recipe_given and len(sets.rows["retain"]) > 0,
        people=people,
        suspects_are=sets.suspects_are,
        assumptions=[_described(trial), plan, *notes],
    )


def _settle(
    pair: ForeignPair, settings: Settings, device: torch.device, problems: Problems
) -> tuple[Trial, list[str]]:
    """How the model is built and fed, and the other activations that would serve as well."""
    sets, data, rng = pair.sets, settings.data, generator(settings.audit.seed, "trials")
    candidates = [Candidate(own, weights_for(own, pair.before)) for own in pair.architectures]
    is_large = size_in_bytes(candidates[0].before) > LARGE_MODEL
    most = TRIAL_RECORDS_IF_LARGE if is_large else TRIAL_RECORDS
    seen, unseen = (rng.permutation(rows)[:most] for rows in (sets.seen, sets.unseen))
    trials = Trials(sets, seen, unseen, data.classes, device)
    if pair.transform:
        ways = [transformed(sets, data.drop, data.normalize, pair.transform)]
    else:
        ways = feedings(sets, data)
    trial, equals, rivals = trials.choose(candidates, ways)

    files = sets.files_of(trials.rows)
    fault = prechecks.labels_out_of_order(trial, files)
    if not fault and not pair.transform and not trial.candidate.takes_words:
        layout = trial.feeding.description.partition(", numbers")[0]
        others = [
            (other, option)
            for option in other_normalisations(sets)
            for way in feedings(sets, data.under({"normalize": option}))
            if way.description == layout or (way.description == trial.feeding.description)
            for other in trials.run(trial.candidate, [way])
        ]
        if others:
            other, option = min(others, key=lambda found: trials.score(found[0]))
            fault = prechecks.better_normalised(trials, trial, other, option, files)
    chance = prechecks.near_chance(trial, pair.before.name, files)
    if chance and not fault and len(trial.classes) == 2:
        # With two classes reversed, the worst way of feeding the model looks like the best.
        reverse = Trials(sets, seen, unseen, trial.classes[::-1], device).choose(candidates, ways)[
            0
        ]
        if not prechecks.near_chance(reverse, pair.before.name, files):
            fault = prechecks.reorder(files, reverse.classes)
    problems.add(chance)
    problems.add(fault)
    if rivals and not (fault or chance):
        options = some(
            dict.fromkeys(
                f"{t.architecture.name} {t.feeding.description}".strip() for t in [trial, *rivals]
            ),
            3,
        )
        problems.add(
            f"{pair.before.name}: the data does not settle how to run it ({options}). Say which, "
            "with --activation, --model, --normalize or --transform."
        )
    names = (own.architecture.name for own in equals if own.candidate is not trial.candidate)
    return trial, list(dict.fromkeys(name.partition(" with ")[2] for name in names))


def _described(trial: Trial) -> str:
    text = f"The model is read as {trial.architecture.name}"
    if trial.reading != "logits":
        text += f", returning {trial.reading}"
    if trial.feeding.description:
        text += f", fed {trial.feeding.description}"
    if not all(name == str(at) for at, name in enumerate(trial.classes)):
        text += f", with the classes {some(trial.classes, 4)}"
    return f"{text}.".replace("....", "...")
