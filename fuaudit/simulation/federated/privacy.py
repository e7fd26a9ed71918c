"""Differential privacy for a federation, accounted by Opacus."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from fuaudit.errors import InputError
from fuaudit.schema import Result
from fuaudit.settings import TrainingOptions
from fuaudit.simulation.federated.fedavg import ClientPrivacy, Federation

DELTA = 1e-5
ACCOUNTANT = "rdp"
UNITS = {"record": "one record", "client": "one whole client, from anyone but the server"}

WEAK_NOISE = (
    "No epsilon holds for this run: a run of format 1 drew its noise from too few secret bits, and "
    "its participants from the seed. Train it again."
)


class Guarantee(Result):
    epsilon: float | None
    """None where it does not hold."""
    delta: float = DELTA
    unit: str
    statement: str


def protected(federation: Federation, options: TrainingOptions, secret: int) -> Federation:
    """With the defenses that `options` name. Noise is drawn from `secret`, since whoever could
    draw it again could take it out."""
    recipe = replace(
        federation.recipe,
        dropout=options.dropout,
        label_smoothing=options.label_smoothing,
        secret=secret * bool(options.epsilon or options.update_noise),
    )
    federation = replace(federation, recipe=recipe, update_noise=options.update_noise)
    if not options.epsilon:
        return federation
    samplings = {_sampling(federation, at, options.privacy_unit) for at in federation.clients}
    noise = max(_noise_for(options.epsilon, rate, steps) for rate, steps in samplings)
    if options.privacy_unit == "client":
        expected = federation.participation * len(federation.clients)
        return replace(federation, privacy=ClientPrivacy(options.clip, noise, expected, secret))
    return replace(federation, recipe=replace(recipe, clip=options.clip, noise_multiplier=noise))


def unit_of(federation: Federation) -> str | None:
    return "client" if federation.privacy else "record" if federation.recipe.clip else None


def guarantee(releases: Sequence[Federation], covers: str) -> Guarantee | None:
    """The guarantee against someone who sees every release, whose privacy losses compose."""
    first = releases[0]
    if not (unit := unit_of(first)):
        return None
    from opacus.accountants import create_accountant

    noise = first.privacy.noise_multiplier if first.privacy else first.recipe.noise_multiplier
    histories = {
        tuple((noise, *_sampling(run, client, unit)) for run in releases if client in run.clients)
        for client in first.clients
    }
    spent = []
    for history in histories:
        accountant = create_accountant(ACCOUNTANT)
        accountant.history = list(history)
        with warnings.catch_warnings(action="ignore"):
            spent.append(accountant.get_epsilon(DELTA))
    epsilon = math.ceil(100 * max(spent)) / 100
    words = f"Epsilon {epsilon:g} at delta {DELTA:g} protects {UNITS[unit]}, in {covers}."
    return Guarantee(epsilon=epsilon, unit=unit, statement=words)


def _sampling(federation: Federation, client: int, unit: str) -> tuple[float, int]:
    """The chance of being in a step, and the number of steps."""
    if unit == "client":
        return federation.participation, federation.rounds
    task = federation.task({}, 0, client)
    return 1 / task.steps_per_epoch, federation.rounds * task.steps


@cache
def _noise_for(epsilon: float, rate: float, steps: int) -> float:
    from opacus.accountants.utils import get_noise_multiplier

    wanted = {"target_epsilon": epsilon, "target_delta": DELTA, "sample_rate": rate, "steps": steps}
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(get_noise_multiplier(**wanted, accountant=ACCOUNTANT))
    except ValueError as error:
        message = f"An epsilon of {epsilon:g} cannot be reached. Give a larger one."
        raise InputError(message) from error
