"""Detecting an external model's architecture and preprocessing, or saying why that fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from fuaudit.data.encoding import positions
from fuaudit.data.records import Records
from fuaudit.errors import InputError, Problems, some
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.loading import weights_for
from fuaudit.models.state import size_in_bytes
from fuaudit.seeds import generator
from fuaudit.settings import DataOptions, Settings
from fuaudit.sources.detection import prechecks
from fuaudit.sources.detection.preprocessing import (
    TableCandidates,
    other_normalisations,
    preprocessing_candidates,
)
from fuaudit.sources.detection.sets import Sets
from fuaudit.sources.detection.strays import shifted_inputs
from fuaudit.sources.detection.transforms import Transform, transformed
from fuaudit.sources.detection.trials import Candidate, Trial, Trials

TRIAL_RECORDS, TRIAL_RECORDS_IF_LARGE = 2000, 250
LARGE_MODEL = 20 << 20


@dataclass(frozen=True)
class ExternalPair:
    before: Checkpoint
    after: Checkpoint
    architectures: Sequence[Architecture]
    sets: Sets
    init: Checkpoint | None
    transform: Transform | None
    trainer: Callable[..., Any] | None


def detect(
    pair: ExternalPair, settings: Settings, device: torch.device, problems: Problems
) -> tuple[Trial, list[str]]:
    """The architecture and preprocessing that fit best, and notes on what the data left open."""
    sets, data, rng = pair.sets, settings.data, generator(settings.audit.seed, "trials")
    candidates = [Candidate(arch, weights_for(arch, pair.before)) for arch in pair.architectures]
    is_large = size_in_bytes(candidates[0].before) > LARGE_MODEL
    most = TRIAL_RECORDS_IF_LARGE if is_large else TRIAL_RECORDS
    seen, unseen = (rng.permutation(rows)[:most] for rows in (sets.seen, sets.unseen))
    trials = Trials(sets, seen, unseen, data.classes, device)
    table = None
    if pair.transform:
        preprocessings = [transformed(sets, data.drop, data.normalize, pair.transform)]
    elif isinstance(sets.data.features, pd.DataFrame):
        table = TableCandidates(sets, data)
        preprocessings = [*table.of(table.layouts())]
    else:
        preprocessings = preprocessing_candidates(sets, data)
    try:
        trial, equals, alternatives = trials.choose(candidates, preprocessings)
    except InputError as error:
        shifted = table and shifted_inputs(table, trials, candidates[0], None).fault
        raise InputError(f"{shifted} Otherwise: {error}" if shifted else str(error)) from error
    files = sets.files_of(trials.rows)
    fault = reordered = prechecks.labels_out_of_order(trial, files)
    if not fault and not pair.transform and not trial.candidate.takes_words:
        fault = _normalisation_fault(trials, trial, data, files)
    chance = prechecks.near_chance(trial, pair.before.name, files)
    if chance and not fault and len(trial.classes) == 2:
        # With two classes reversed, the worst preprocessing looks like the best.
        reversed_trials = Trials(sets, seen, unseen, trial.classes[::-1], device)
        reverse, _, _ = reversed_trials.choose(candidates, preprocessings)
        if not prechecks.near_chance(reverse, pair.before.name, files):
            fault = reordered = prechecks.reorder(files, reverse.classes)
    notes = []
    if table and not reordered:
        shift = shifted_inputs(table, trials, trial.candidate, trial)
        if shift.fault:
            raise InputError(shift.fault)
        if shift.doubtful:
            notes.append(
                f"The model is taken to know the categories that one record alone has in "
                f"{some(shift.doubtful)}. Its outputs hardly depend on that."
            )
    problems.add(chance)
    problems.add(fault)
    if alternatives and not (fault or chance):
        options = some(dict.fromkeys(tied.name for tied in [trial, *alternatives]), 3)
        problems.add(
            f"{pair.before.name}: the data does not settle how to run it ({options}). Say which, "
            "with --activation, --model, --normalize or --transform."
        )
    names = (equal.architecture.name for equal in equals if equal.candidate is not trial.candidate)
    if alike := [*dict.fromkeys(name.partition(" with ")[2] for name in names)]:
        notes.append(f"The model computes nearly the same, and fits as well, with {some(alike)}.")
    return trial, notes


def _normalisation_fault(trials: Trials, trial: Trial, data: DataOptions, files: str) -> str | None:
    """Whether the same layout fits far better with another `--normalize`."""
    description = trial.preprocessing.description
    others = [
        (other, option)
        for option in other_normalisations(trials.sets)
        for preprocessing in preprocessing_candidates(
            trials.sets, data.under({"normalize": option})
        )
        if preprocessing.description in (description, description.partition(", numbers")[0])
        for other in trials.run(trial.candidate, [preprocessing])
    ]
    if not others:
        return None
    other, option = min(others, key=lambda found: trials.score(found[0]))
    return prechecks.better_normalised(trials, trial, other, option, files)


def records_for(trial: Trial, sets: Sets) -> Records:
    x = trial.candidate.typed(trial.preprocessing.encode(np.arange(len(sets.data))))
    return Records(x, torch.from_numpy(positions(sets.data.labels, trial.classes)), sets.data)


def described(trial: Trial) -> str:
    text = f"The model is read as {trial.architecture.name}"
    if trial.reading != "logits":
        text += f", returning {trial.reading}"
    if trial.preprocessing.description:
        text += f", fed {trial.preprocessing.description}"
    if not all(name == str(at) for at, name in enumerate(trial.classes)):
        text += f", with the classes {some(trial.classes, 4)}"
    return f"{text}.".replace("....", "...")
