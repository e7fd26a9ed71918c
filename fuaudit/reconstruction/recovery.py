"""Choosing and running a probe. It is given the update and public records, never the true ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fuaudit import progress
from fuaudit.models.architecture import Architecture
from fuaudit.models.state import State, only, relative_distance
from fuaudit.reconstruction.cells import Cells, distinct
from fuaudit.reconstruction.detection import trap_signs
from fuaudit.reconstruction.inputs import as_inputs
from fuaudit.reconstruction.labels import infer_labels
from fuaudit.reconstruction.layer import FirstLayer, NotApplicable, loaded
from fuaudit.reconstruction.matching import CONVINCING, MATCHERS, match
from fuaudit.reconstruction.peeling import peel
from fuaudit.reconstruction.separation import separate
from fuaudit.reconstruction.update import Update
from fuaudit.reconstruction.witnesses import witnessed

PROBES = ("best", "rows", *MATCHERS)
MOST_MATCHED = 16
NEAR_ENOUGH = 0.3
"""Two models further apart than this share of their length are not one step of one another."""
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
    """The same records, as `first` was fed them."""
    is_convincing: bool = True
    """False for guesses that do not explain the update."""


def recover(
    target: Target, update: Update, count: int | None, seed: int, probe: str = "best"
) -> Recovered:
    """`count` is the number of records, if the attacker knows it. Raises `NotApplicable`."""
    if probe in MATCHERS:
        return _matched(target, update, count, seed, probe)
    matcher = "unlearning-inversion" if update.end else "inverting-gradients"
    try:
        found = _from_first_layer(target, update, count, seed, probe)
    except NotApplicable as reason:
        if probe == "rows":
            raise
        try:
            return _matched(target, update, count, seed, matcher)
        except NotApplicable as other:
            raise NotApplicable(f"{reason} {other}") from None
    if not len(found.x) and probe == "best":
        try:
            return _matched(target, update, count, seed, matcher)
        except NotApplicable as reason:
            # Earlier layers that moved blur the rows, so finding nothing there shows nothing.
            if (
                update.end
                and found.first
                and any(
                    update.change.get(f"{n}.weight", torch.zeros(1)).any()
                    for n in found.first.earlier
                )
            ):
                raise NotApplicable(
                    f"The layers before its first dense one moved. {reason}"
                ) from None
    return found


def _from_first_layer(
    target: Target, update: Update, count: int | None, seed: int, probe: str
) -> Recovered:
    first = FirstLayer(target.architecture, target.state, target.shadow)
    if first.names[0] not in update.change or first.matrix.numel() > MOST_VALUES:
        raise NotApplicable("Its first dense layer is not in the update, or is too large to probe.")
    if not target.shadow.is_floating_point() and first.matrix.shape[1] - 1 != target.shadow[
        0
    ].numel() * sum(
        own.weight.shape[1] for own in first.earlier.values() if isinstance(own, torch.nn.Embedding)
    ):
        raise NotApplicable("It pools the words before its first dense layer.")
    cells = Cells(first, update)
    if probe == "rows":
        rows = cells.sums[cells.sums[:, -1] != 0]
        features = rows[:, :-1] / rows[:, -1:]
    else:
        probe, features = _best(
            cells, update, count, bool(trap_signs(only(target.state, first.names))), seed
        )
    return Recovered(probe, as_inputs(first, features, target.shadow), first, features)


def _best(
    cells: Cells, update: Update, count: int | None, is_trap: bool, seed: int
) -> tuple[str, Tensor]:
    peeled, is_whole = peel(cells, 1 / count if count and not update.end else None)
    if is_whole or cells.are_bins:
        return "peeling", peeled
    separated, is_whole = (peeled[:0], False) if is_trap else separate(cells.first, update, seed)
    if is_whole and len(separated):
        return "separation", separated
    # With the errors known, witnesses would only add mixtures that happen to agree.
    others = witnessed(cells) if update.end or not len(peeled) else peeled[:0]
    features = torch.cat([peeled, others, separated])
    return "separation" if len(separated) > len(features) / 2 else "peeling", features[
        distinct(features, 0.05)
    ]


def _matched(target: Target, update: Update, count: int | None, seed: int, name: str) -> Recovered:
    if not target.shadow.is_floating_point():
        raise NotApplicable("Gradient matching cannot move words.")
    if (count or 0) > MOST_MATCHED:
        raise NotApplicable(f"Gradient matching serves up to {MOST_MATCHED} records.")
    module = loaded(target.architecture, target.state)
    labels = infer_labels(module, update, target.shadow, count)
    is_far = update.end and relative_distance(target.state, update.end) > NEAR_ENOUGH
    if not len(labels) or len(labels) > MOST_MATCHED or is_far:
        return Recovered(name, target.shadow[:0])
    with progress.stage("Matching the gradient", MATCHERS[name].steps):
        x, left = match(MATCHERS[name], module, update, labels, target.shadow, seed)
    return Recovered(name, x, is_convincing=left <= CONVINCING)
