"""What the commands that work on a run share: finding the run, and the request."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from fuaudit.arguments import Arguments, with_keywords
from fuaudit.arrays import Mask, Rows
from fuaudit.data.named import read_named
from fuaudit.data.requests import FORMS, QUERY, Request, resolve_request, scopes_of
from fuaudit.data.tables import column_key
from fuaudit.errors import InputError, some
from fuaudit.runs.folder import holds_run
from fuaudit.runs.ledger import Ledger
from fuaudit.runs.run import Run, open_run
from fuaudit.runs.run_data import read_run_data
from fuaudit.runs.training import plan_run
from fuaudit.settings import Settings
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.simulation.families import family_of
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.suitability import Situation
from fuaudit.usercode import names_code, same_code


def run_in(arguments: Arguments, method: Unlearner | None = None) -> Run:
    """The folder's run, or else the plan for one, by default as `method` needs it."""
    folder, settings = arguments.folder, arguments.settings
    if not holds_run(folder):
        if method and "scheme" not in settings.training.given():
            arguments = arguments.including(scheme=method.scheme)
        if (
            method
            and family_of(method.family)
            and not (settings.model.name or "model" in arguments.objects)
        ):
            arguments = arguments.including(model=method.family)
        return plan_run(arguments)
    source = arguments.keywords.get("data")
    is_file = (
        isinstance(source, str | os.PathLike) and not names_code(source) and Path(source).exists()
    )
    named = {"model": arguments.keywords.get("model"), "data": source if is_file else None}
    run = open_run(folder, with_keywords(arguments.found, named), resolve_device(arguments.device))
    check_same_training(run, with_keywords(Settings(), arguments.keywords))
    if source is not None and not is_file:
        given = read_named(source, run.manifest.data.label, "the data")
        try:
            read_run_data(folder, run.manifest, given)
        except InputError as error:
            raise InputError(
                f"{folder}: holds a run on other --data. Use another --dir."
            ) from error
    return run


def check_same_training(run: Run, asked: Settings, but: Collection[str] = ()) -> None:
    """Refuses settings that contradict the run, since they could only be ignored."""
    stored = run.manifest.settings(run.folder)
    same = {
        name: value == getattr(stored.training, name)
        for name, value in asked.training.given().items()
        if name not in (*but, "seed")
    }
    same |= {
        "model": asked.model.name is None or same_code(asked.model.name, stored.model.name),
        "drop": asked.data.drop in ([], stored.data.drop),
        "label": column_key(asked.data.label or "") in ("", column_key(stored.data.label or "y")),
    }
    if differing := [name for name in same if not same[name]]:
        options = some(f"--{name.replace('_', '-')}" for name in differing)
        raise InputError(
            f"{run.folder}: holds a run that was trained with another {options}. Leave that out, "
            "or use another --dir."
        )


def seed_for(run: Run, arguments: Arguments) -> int:
    return arguments.settings.training.seed if "seed" in arguments.keywords else run.federation.seed


def terms_of(arguments: Arguments) -> list[str]:
    if "forget" in arguments.objects:
        raise InputError(f"--forget: here it is a request, such as {FORMS}, and not the records.")
    return arguments.settings.data.forget


def request_on_record(ledger: Ledger, is_experiment: bool) -> Request:
    """The one to repeat. Only an experiment repeats an experiment."""
    if is_experiment and ledger.entries and ledger.entries[-1].is_experiment:
        return ledger.entries[-1].request
    if not ledger.deleted:
        raise InputError(f"Say what to forget, with --forget {FORMS}.")
    return ledger.deleted


def request_in(
    run: Run,
    forget: Sequence[str],
    seed: int,
    queried: Mask | None = None,
    is_experiment: bool = True,
) -> Request:
    """Without `forget`: the one on record, or else the usual one. A run that `train` made has no
    usual request but for experiments, since a deletion is for good."""
    terms = [*forget, *[QUERY] * (queried is not None)]
    if not terms and not holds_run(run.folder):
        run.manifest.has_usual_request = True
    if not terms and not run.ledger.entries and (is_experiment or run.manifest.has_usual_request):
        terms = [run.usual_request]
    if terms:
        return resolve_request(terms, run.data, run.split, seed, queried)
    return request_on_record(run.ledger, is_experiment)


def situation_of(run: Run, forget: Rows, gone: Rows | None = None) -> Situation:
    """`gone` are the rows of earlier requests that this one follows."""
    every = np.union1d(forget, run.erased if gone is None else np.union1d(gone, run.erased))
    kept, labels = run.federation.without(every).rows, run.learner.records.y.cpu().numpy()
    now, so_far = (scopes_of(rows, kept, run.split.client, labels) for rows in (forget, every))
    level = run.manifest.training.history
    is_changed = np.isin(run.split.client[forget], run.split.client[run.erased]).any()
    return Situation(
        run.learner,
        run.federation,
        now,
        level,
        run.manifest.is_purged,
        so_far,
        is_erased=bool(np.isin(forget, run.erased).any()),
        can_replay=not is_changed
        and not (run.manifest.has_weak_noise and run.federation.recipe.clip),
    )
