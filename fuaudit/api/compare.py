"""`fuaudit compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from fuaudit import progress
from fuaudit.api.arguments import TrainArguments, settings_for
from fuaudit.api.run_pair import arena_in, trained_apart
from fuaudit.api.runs import request_in, run_in, seed_for, situation_of
from fuaudit.api.train import train_if_new
from fuaudit.audit.result import Input
from fuaudit.data.dataset import people_of
from fuaudit.errors import InputError
from fuaudit.files import SETTINGS_FILE, PathLike
from fuaudit.settings import Settings
from fuaudit.settings_file import refuse_loosening
from fuaudit.simulation.families import family_of
from fuaudit.simulation.federated.own_training import OwnTraining
from fuaudit.simulation.unlearners import UNLEARNERS, Method, create_unlearner
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.studies.comparison import Entrant, audit_each, measure
from fuaudit.studies.result import CompareResult, MethodResult
from fuaudit.studies.yardstick import Yardstick

MOST_SEEDS = 100


def compare(
    methods: Method | Sequence[Method] = "all",
    *,
    forget: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    seeds: int = 3,
    audit: bool = True,
    shadows: int | None = None,
    workers: int | str | None = None,
    threat: str | None = None,
    limits: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    dir: PathLike = ".",
    device: str = "auto",
    force: bool = False,
    **arguments: Unpack[TrainArguments],
) -> CompareResult:
    """Serve one request with many methods, and measure and audit each. No checkpoint is written.

    `settings` are named `METHOD.NAME`. In a folder with no run, it first trains one.
    """
    folder = Path(dir)
    found = settings_for(folder, config, arguments)
    if not config:
        refuse_loosening(found, folder / SETTINGS_FILE)
    if not 1 <= seeds <= MOST_SEEDS:
        raise InputError(f"--seeds {seeds}: give 1 to {MOST_SEEDS}.")
    entrants = [Entrant(own) for own in _unlearners(methods, settings or {}, found)]
    policy = found.limits.tightened(found.audit.preset).under(limits or {}, "--limit")
    options = found.audit.under(
        {
            "shadows": shadows,
            "threat": threat,
            "workers": workers,
            "attacks": found.audit.attacks or [],
        }
    )
    of_family = (
        None
        if methods == "all"
        else next((own.method for own in entrants if family_of(own.method.family)), None)
    )
    run = run_in(folder, found, arguments, config, device, force, of_family)
    seed = seed_for(run, arguments)
    queried = (entrant.method.selects(run.data) for entrant in entrants)
    request = request_in(
        run,
        forget or found.data.forget,
        seed,
        next((own for own in queried if own is not None), None),
    )
    people = people_of(run.data, found.data.group)
    train_if_new(run, force)

    main, skipped = arena_in(run, request), {}
    with progress.stage("Retraining, as the yardstick", seeds) as advance:
        yardsticks = []
        for own_seed in range(seed, seed + seeds):
            yardsticks.append(Yardstick(main, own_seed))
            advance(1)
    usual = run.federation.scheme.name
    for scheme in dict.fromkeys(entrant.method.scheme or usual for entrant in entrants):
        own_run, fitting = (
            run if usual in (scheme, OwnTraining.name) else run.under({"scheme": scheme}),
            [],
        )
        for entrant in (own for own in entrants if (own.method.scheme or usual) == scheme):
            with entrant.guarded("preparing"):
                if obstacle := situation_of(own_run, request.rows).obstacle(entrant.method):
                    skipped[entrant.method.label] = f"It {obstacle}."
                else:
                    fitting.append(entrant)
        if fitting and scheme == usual:
            measure(main, fitting, yardsticks)
            if audit:
                audit_each(main.of_people(people), fitting, options.under({"seed": seed}), policy)
        elif fitting:
            with fitting[0].guarded("training its own way"):
                arena = trained_apart(own_run, request, "none")
                measure(arena, fitting, yardsticks)
                if audit:
                    audit_each(
                        arena.of_people(people), fitting, options.under({"seed": seed}), policy
                    )

    return CompareResult(
        data=run.data.name,
        model=run.learner.name,
        forgotten=len(request.rows),
        seeds=[own.seed for own in yardsticks],
        threat=options.threat,
        methods=[
            MethodResult(name=name, status="skipped", reason=skipped[name])
            if (name := own.method.label) in skipped
            else own.result()
            for own in entrants
        ],
        inputs={
            "before": Input(sha256=run.manifest.before_sha256),
            "data": Input(sha256=run.roster.data_sha256),
        },
    )


def _unlearners(
    methods: Method | Sequence[Method], settings: Mapping[str, object], found: Settings
) -> list[Unlearner]:
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    named = [methods] if callable(methods) else methods
    listed = dict.fromkeys(
        own for name in named for own in (UNLEARNERS if name == "all" else [name])
    )
    own: dict[Method, dict[str, object]] = {method: {} for method in listed}
    if not own:
        raise InputError("--methods: name some from `fuaudit list`, or all.")
    for key, value in settings.items():
        method, _, name = key.rpartition(".")
        if method not in own:
            raise InputError(f"--set {key}: write METHOD.NAME=VALUE, for one of the --methods.")
        own[method][name] = value
    return [create_unlearner(method, values, found.methods) for method, values in own.items()]
