"""Who trains on what, for shadows of a model that was trained elsewhere."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from fuaudit import progress
from fuaudit.arrays import Rows, by_group
from fuaudit.data.dataset import people_of
from fuaudit.data.partitions import DEFAULT_CLIENTS, assign_clients
from fuaudit.data.records import Records
from fuaudit.errors import InputError
from fuaudit.models.architecture import Architecture
from fuaudit.models.outputs import TwoClasses
from fuaudit.models.state import State
from fuaudit.references.cache import Cache
from fuaudit.scoring.case import ASSUMED_DELETION, RecordSets
from fuaudit.seeds import derive, generator
from fuaudit.settings import Settings
from fuaudit.simulation.engine.engine import Network
from fuaudit.simulation.engine.task import Recipe, Trainer
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.federated.privacy import protected
from fuaudit.sources.detection.sets import Sets
from fuaudit.sources.recipe import USUAL_EPOCHS, Likeness, fit_recipe, recipes, seconds_per_record
from fuaudit.usercode import running, wanted

MOST_SET_ASIDE = 20_000
LARGEST_PROXY = 50_000


@dataclass(frozen=True)
class Shares:
    holdout: Rows
    shadow: Rows
    proxy: Rows
    """Records that shadows train on in place of the retained ones, where those are not given."""
    server: Rows
    people: Rows | None


def share_out(sets: Sets, settings: Settings, for_server: bool) -> Shares:
    rng, people = (
        generator(settings.audit.seed, "shares"),
        people_of(sets.data, settings.data.group),
    )
    pool = rng.permutation(sets.rows["shadow"])
    if people is not None:
        # A person's records stay together, and none of a forgotten person's count as unseen.
        pool = pool[~np.isin(people[pool], people[sets.rows["forget"]])]
        pool = pool[np.argsort(rng.permutation(people.max() + 1)[people[pool]], kind="stable")]
    known = len(sets.rows["retain"]) > 0
    holdout = sets.rows["holdout"]
    if not len(holdout):
        holdout, pool = np.split(
            pool, [min(MOST_SET_ASIDE, int(len(pool) * (0.5 if known else 0.3)))]
        )
    server, pool = np.split(pool, [min(MOST_SET_ASIDE, len(pool) // 6) * for_server])
    shadow, proxy = np.split(pool, [len(pool) if known else min(MOST_SET_ASIDE, len(pool) // 4)])
    return Shares(holdout, shadow, proxy, server, people)


def record_sets(
    records: Records, sets: Sets, shares: Shares, clients: Mapping[int, Rows]
) -> RecordSets:
    parts = sets.rows["forget"], shares.holdout, shares.shadow
    return RecordSets(
        records, clients, *parts, sets.kind, sets.row_in_file, shares.proxy, shares.people
    )


def own_trainer(function: Callable[..., Any], architecture: Architecture) -> Trainer:
    """`function(model, x, y)` trains a new model in place, or returns a trained one. It gets
    them on the CPU, unless it has a `device` parameter."""

    def train(x: Tensor, y: Tensor, start: State, seed: int) -> State:
        keywords = wanted(function, seed=seed % 2**32, device=x.device)
        device = keywords.get("device", "cpu")
        module = architecture.seeded(0).to(device).train()
        module.load_state_dict(start)
        has_one_logit = isinstance(module, nn.Sequential) and isinstance(module[-1], TwoClasses)
        bare = module[:-1] if isinstance(module, nn.Sequential) and has_one_logit else module
        with running("--trainer", "It is called as trainer(model, x, y)."):
            returned = function(bare, x.to(device), y.to(device), **keywords)
            if isinstance(returned, nn.Module) and returned is not bare:
                module.load_state_dict(returned.state_dict())
        return {name: tensor.detach() for name, tensor in module.state_dict().items()}

    return train


class Hints(NamedTuple):
    """What is known of the training besides the settings."""

    trainer: Trainer | None
    of_a_client: bool
    fine_tuned: bool
    shadows: int


def plan_training(
    before: Network, sets: Sets, shares: Shares, settings: Settings, hints: Hints
) -> tuple[Federation, str]:
    """A federation like the one that trained `before`, the forget set included, and how it was
    arrived at."""
    engine, options, seed = before.learner, settings.training, settings.audit.seed
    trainer, of_a_client, fine_tuned, shadows = hints
    given, forget, retained = options.given(), sets.rows["forget"], sets.rows["retain"]
    federated = (
        not trainer and (options.clients or 0) != 1 and bool({"clients", "rounds"} & set(given))
    )
    rng = generator(seed, "training")
    deleted = len(forget) if sets.suspects_are == "forget" else min(len(forget), ASSUMED_DELETION)
    if not len(retained):
        wanted = (options.train_size or LARGEST_PROXY) - deleted
        if wanted < 1:
            raise InputError("--train-size counts the forgotten records too. Give a larger one.")
        retained = shares.proxy[:wanted]

    clients = (options.clients or DEFAULT_CLIENTS) if federated else 1
    # A forget set of about a client's size is taken to be a client.
    is_client = federated and (of_a_client or deleted >= 0.5 * (deleted + len(retained)) / clients)
    partition = "iid" if options.partition.startswith("by:") else options.partition
    place = rng.permutation(len(retained))
    holders = assign_clients(
        partition, clients - is_client, engine.labels(retained), place, len(retained), rng
    )
    base = Federation(
        by_group(retained, holders),
        Recipe(),
        given.get("rounds", 1),
        seed,
        options.participation if federated else 1,
        shares.server,
    )

    candidates = [Recipe(trainer=trainer)] if trainer else [*recipes(given, federated, fine_tuned)]
    length = "rounds" if federated else "epochs"
    ladder = None if trainer or length in given else length
    shrink = not len(sets.rows["retain"]) and not options.train_size
    if not shadows:
        candidates, ladder, shrink = candidates[:1], None, False
    is_fitted = bool(ladder or shrink or len(candidates) > 1)
    epochs = USUAL_EPOCHS if ladder or trainer else base.rounds * candidates[0].epochs
    work = len(retained) * epochs * (0.5 * shadows + is_fitted * (len(candidates) + 1))
    seconds = work * seconds_per_record(engine, retained, candidates[0])
    guess = f", if training took {epochs} {length}" if ladder or trainer else ""
    progress.note(
        f"The checks before training hold. The audit needs about {_duration(seconds)}{guess}."
    )

    likeness = Likeness.of(engine, before.weights, rng.permutation(sets.seen), shares.shadow)
    cache = Cache.opened() if settings.audit.cache and is_fitted else None
    fitted = fit_recipe(likeness, base, candidates, ladder, shrink, cache)
    homes = np.full(len(forget), clients) if is_client else rng.choice(holders, len(forget))
    everyone = dict(fitted.clients)
    for client, rows in by_group(forget, homes).items():
        everyone[client] = np.concatenate([everyone.get(client, rows[:0]), rows])
    federation = protected(replace(fitted, clients=everyone), options, derive(seed, "noise"))
    if not shadows:
        return federation, "No shadows were trained."
    return federation, _described(federation, len(fitted.rows) + deleted, is_fitted)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(5, round(seconds, -1)):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} hours"


def _described(federation: Federation, records: int, is_fitted: bool) -> str:
    recipe = federation.recipe
    how = (
        f"{recipe.optimizer} at rate {recipe.lr:g}"
        + f" with momentum {recipe.momentum:g}" * bool(recipe.momentum)
        + f", batches of {recipe.batch_size} and {recipe.epochs:g} epochs"
    )
    if len(federation.clients) > 1:
        how += f" in each of {federation.rounds} rounds of {len(federation.clients)} clients"
    return (
        f"Shadows train on {records:,} records with "
        f"{'--trainer' if recipe.trainer else how}{', fitted to the before model' * is_fitted}."
    )
