"""Choosing and running a probe. It is given the update and public records, never the true ones."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fuaudit import progress
from fuaudit.models.architecture import Architecture
from fuaudit.models.state import State, only, relative_distance
from fuaudit.reconstruction.cells import Cells, distinct
from fuaudit.reconstruction.detection import trap_signs
from fuaudit.reconstruction.inputs import as_inputs
from fuaudit.reconstruction.labels import infer_labels
from fuaudit.reconstruction.layer import FirstLayer, NotApplicable, layers_in_order, loaded
from fuaudit.reconstruction.matching import CONVINCING, MATCHERS, match
from fuaudit.reconstruction.peeling import peel
from fuaudit.reconstruction.separation import separate
from fuaudit.reconstruction.update import Update
from fuaudit.reconstruction.witnesses import witnessed
from fuaudit.simulation.engine.gradients import as_matrix

PROBES = ("best", "rows", *MATCHERS)
MOST_MATCHED = 16
NEAR_ENOUGH = 0.8
"""Beyond this relative distance, one model is not treated as an update of the other."""
MOST_VALUES = 1 << 26


@dataclass(frozen=True)
class Target:
    architecture: Architecture
    state: State
    shadow: Tensor
    """Public records. Failing those, made-up ones of the right shape and range."""


@dataclass(frozen=True)
class Recovered:
    probe: str
    x: Tensor
    first: FirstLayer | None = None
    features: Tensor | None = None
    """The same records, as the inputs of `first`."""
    is_convincing: bool = True
    """False for guesses that do not explain the update."""


def recover(
    target: Target, update: Update, count: int | None, seed: int, probe: str = "best"
) -> Recovered:
    """`count` is the number of records, if the attacker knows it. Raises `NotApplicable`."""
    if probe in MATCHERS:
        return _matched(target, update, count, seed, probe)
    if probe == "rows":
        return read_rows(target, update)
    matcher = "unlearning-inversion" if update.end else "inverting-gradients"
    found, doubt = None, None
    try:
        first = _first_layer(target, update)
        found, doubt = _unmixed(first, target, update, count, seed), _doubt(first, update)
    except NotApplicable as reason:
        doubt = str(reason)
    if found and len(found.x):
        return found
    try:
        return _matched(target, update, count, seed, matcher)
    except NotApplicable as reason:
        if doubt or not found:
            raise NotApplicable(f"{doubt} {reason}") from None
    return found


def read_rows(target: Target, update: Update, inputs_only: bool = False) -> Recovered:
    """The published attack: claim every row of the update, divided by its bias, as a record.

    With `inputs_only`, it does not go back through earlier layers.
    """
    layers = layers_in_order(loaded(target.architecture, target.state), target.shadow[:1])
    name, layer = next(iter(layers.items()))
    is_direct = isinstance(layer, nn.Linear) and layer.in_features == target.shadow[0].numel()
    first = None
    try:
        if inputs_only and not is_direct:
            raise NotApplicable("Its first layer is not a dense one.")
        first = _first_layer(target, update)
        rows = Cells(first, update).sums
    except NotApplicable:
        # This much needs neither a ReLU nor a hidden layer.
        if not is_direct or f"{name}.bias".lstrip(".") not in update.change:
            raise
        rows = as_matrix(update.change, name).double()
    rows = rows[rows[:, -1] != 0]
    features = rows[:, :-1] / rows[:, -1:]
    shape = -1, *target.shadow.shape[1:]
    x = as_inputs(first, features, target.shadow) if first else features.view(shape)
    return Recovered("rows", x, first, features)


def _first_layer(target: Target, update: Update) -> FirstLayer:
    first = FirstLayer(target.architecture, target.state, target.shadow)
    if first.names[0] not in update.change or first.matrix.numel() > MOST_VALUES:
        raise NotApplicable("Its first dense layer is not in the update, or is too large to probe.")
    widths = [m.embedding_dim for m in first.earlier.values() if isinstance(m, nn.Embedding)]
    inputs_per_word = (first.matrix.shape[1] - 1) / target.shadow[0].numel()
    if not target.shadow.is_floating_point() and widths != [inputs_per_word]:
        raise NotApplicable("It pools the words before its first dense layer.")
    return first


def _doubt(first: FirstLayer, update: Update) -> str | None:
    """Why finding no record in this layer would prove nothing, if that is so."""
    moved = {name.rpartition(".")[0] for name, change in update.change.items() if change.any()}
    if moved and first.name not in moved:
        return "Its first dense layer did not move."
    if update.end and moved & first.earlier.keys():
        return "The layers before its first dense one moved."
    return None


def _unmixed(
    first: FirstLayer, target: Target, update: Update, count: int | None, seed: int
) -> Recovered:
    cells, probe = Cells(first, update), "peeling"
    features, is_whole = peel(cells)
    if not is_whole and count and not update.end:
        # With few single records the scale cannot be estimated, so try the known one.
        again, is_all = peel(cells, 1 / count)
        if len(again) > len(features):
            features, is_whole = again, is_all
    if not is_whole and not cells.are_bins:
        is_futile = _is_far(target, update) or trap_signs(only(target.state, first.names))
        separated, is_whole = (features[:0], False) if is_futile else separate(first, update, seed)
        if is_whole and len(separated):
            features = features[:0]
        elif update.end or not len(features):
            # With the errors known, witnesses would only add mixtures that happen to agree.
            features = torch.cat([features, witnessed(cells)])
        probe = "separation" if len(separated) > len(features) else probe
        features = torch.cat([features, separated])
        features = features[distinct(features, 0.05)]
    return Recovered(probe, as_inputs(first, features, target.shadow), first, features)


def _is_far(target: Target, update: Update) -> bool:
    return update.end is not None and relative_distance(target.state, update.end) > NEAR_ENOUGH


def _matched(target: Target, update: Update, count: int | None, seed: int, name: str) -> Recovered:
    if not target.shadow.is_floating_point():
        raise NotApplicable("Gradient matching cannot move words.")
    if (count or 0) > MOST_MATCHED:
        raise NotApplicable(f"Gradient matching serves up to {MOST_MATCHED} records.")
    module = loaded(target.architecture, target.state)
    labels = infer_labels(module, update, target.shadow, count)
    if not len(labels) or len(labels) > MOST_MATCHED or _is_far(target, update):
        return Recovered(name, target.shadow[:0])
    with progress.stage("Matching the gradient", MATCHERS[name].steps):
        x, left = match(MATCHERS[name], module, update, labels, target.shadow, seed)
    return Recovered(name, x, is_convincing=left <= CONVINCING)
