"""Serving one request with many methods, and measuring and auditing each."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from fuaudit import progress
from fuaudit.arguments import Arguments
from fuaudit.audit.result import Input
from fuaudit.data.dataset import people_of
from fuaudit.errors import InputError
from fuaudit.runs.opening import request_in, run_in, seed_for, situation_of, terms_of
from fuaudit.runs.training import train_if_new
from fuaudit.settings import Settings
from fuaudit.simulation.families import family_of
from fuaudit.simulation.federated.own_training import OwnTraining
from fuaudit.simulation.unlearners import UNLEARNERS, Method, create_unlearner
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.studies.entrants import Entrant, audit_each, measure
from fuaudit.studies.experiment import experiment_in, trained_apart
from fuaudit.studies.result import CompareResult
from fuaudit.studies.retrained import RetrainedBaseline

MOST_SEEDS = 100


def compare_methods(
    methods: Method | Sequence[Method],
    settings: Mapping[str, object],
    seeds: int,
    audits: bool,
    arguments: Arguments,
) -> CompareResult:
    limits, group = arguments.audit_limits(), arguments.settings.data.group
    if not 1 <= seeds <= MOST_SEEDS:
        raise InputError(f"--seeds {seeds}: give 1 to {MOST_SEEDS}.")
    unlearners = _unlearners(methods, settings, arguments.found)
    of_a_family = (method for method in unlearners if family_of(method.family) and methods != "all")
    run = run_in(arguments, next(of_a_family, None))
    seed, options = seed_for(run, arguments), arguments.settings.audit
    options = options.under({"attacks": options.attacks or [], "seed": seed})
    queried = (rows for method in unlearners if (rows := method.selects(run.data)) is not None)
    request = request_in(run, terms_of(arguments), seed, next(queried, None))
    people_of(run.data, group)  # A wrong column is refused before any training.
    train_if_new(run, arguments.force)

    main, entrants, baselines = experiment_in(run, request, group), [*map(Entrant, unlearners)], []
    with progress.stage("Retraining, as the baseline", seeds) as advance:
        for number in range(seeds):
            baselines.append(RetrainedBaseline(main, seed + number))
            advance(1)
    usual = run.federation.scheme.name
    for scheme in dict.fromkeys(method.scheme or usual for method in unlearners):
        trained = run if usual in (scheme, OwnTraining.name) else run.under({"scheme": scheme})
        fitting = [entrant for entrant in entrants if (entrant.method.scheme or usual) == scheme]
        for entrant in fitting:
            with entrant.guarded("preparing"):
                entrant.obstacle = situation_of(trained, request.rows).obstacle(entrant.method)
        if not (fitting := [e for e in fitting if not e.obstacle and not e.failure]):
            continue
        with nullcontext() if scheme == usual else fitting[0].guarded("training its own way"):
            experiment = main if scheme == usual else trained_apart(trained, request, group, "none")
            measure(experiment, fitting, baselines)
            if audits:
                audit_each(experiment, fitting, options, limits)
    hashes = {"before": run.manifest.before_sha256, "data": run.roster.data_sha256}
    return CompareResult(
        data=run.data.name,
        model=run.learner.name,
        forgotten=len(request.rows),
        seeds=[baseline.seed for baseline in baselines],
        threat=options.threat,
        methods=[entrant.result() for entrant in entrants],
        inputs={role: Input(sha256=digest) for role, digest in hashes.items()},
    )


def _unlearners(
    methods: Method | Sequence[Method], settings: Mapping[str, object], found: Settings
) -> list[Unlearner]:
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    named = [methods] if callable(methods) else methods
    listed = (method for name in named for method in (UNLEARNERS if name == "all" else [name]))
    chosen: dict[Method, dict[str, object]] = {method: {} for method in listed}
    if not chosen:
        raise InputError("--methods: name some from `fuaudit list`, or all.")
    for key, value in settings.items():
        method, _, name = key.rpartition(".")
        if method not in chosen:
            raise InputError(f"--set {key}: write METHOD.NAME=VALUE, for one of the --methods.")
        chosen[method][name] = value
    return [create_unlearner(method, values, found.methods) for method, values in chosen.items()]
