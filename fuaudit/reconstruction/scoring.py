"""Matching claimed records with the true ones, one to one, against unseen records as decoys."""

from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fuaudit.reconstruction.layer import NotApplicable
from fuaudit.reconstruction.recovery import Recovered, Target, read_rows
from fuaudit.reconstruction.update import Update

EXACT = 1e-4
"""The largest error in any value, as a share of the values' range."""
CLOSE = 0.5
"""Of the distance to the nearest decoy, from the claim and from the record. A blurry average lies
as near to decoys as to any record."""
MOST_DECOYS = 2000


@dataclass(frozen=True)
class Score:
    """By true record. Copies of one record count once."""

    truth: Tensor
    claim: Tensor
    """Which claim is matched with it, or -1."""
    exact: Tensor
    close: Tensor
    """Exact, or recognisably that record."""
    isolated: Tensor
    """Exact as the first dense layer was fed it, whatever the layers before that lose."""
    real_claims: int


def score(found: Recovered, truth: Tensor, decoys: Tensor) -> Score:
    truth = truth[_firsts(truth)]
    claim = torch.full((len(truth),), -1, device=truth.device)
    exact, close, isolated = (claim > 0 for _ in range(3))
    if not len(found.x):
        return Score(truth, claim, exact, close, isolated, 0)
    gaps = _distances(truth, found.x)
    own, theirs = (torch.from_numpy(side) for side in linear_sum_assignment(gaps.cpu().numpy()))
    claim[own] = theirs.to(claim)
    exact[own] = _are_equal(truth[own], found.x[theirs], truth)
    isolated |= exact
    is_real = _are_equal(truth[gaps.argmin(0)], found.x, truth)
    if found.first and found.features is not None:
        fed = found.first.features(truth)
        nearest = _distances(fed, found.features)
        isolated |= _are_equal(fed, found.features[nearest.argmin(1)], fed)
        is_real |= _are_equal(fed[nearest.argmin(0)], found.features, fed)
    if len(decoys):
        sides = (
            _distances(side, decoys[:MOST_DECOYS]).amin(1) for side in (truth[own], found.x[theirs])
        )
        close[own] = gaps[own, theirs] < CLOSE * torch.minimum(*sides)
    # Where every row is claimed, the published measure counts exact ones alone.
    if found.probe != "rows":
        is_real[theirs] |= close[own]
    return Score(truth, claim, exact, close | exact, isolated, int(is_real.sum()))


def in_single_rows(target: Target, update: Update, truth: Tensor, decoys: Tensor) -> Tensor:
    """Which true records someone would recognise who just looked at each row of the update."""
    truth = truth[_firsts(truth)]
    try:
        found = read_rows(target, update, inputs_only=True)
    except NotApplicable:
        return truth.new_zeros(len(truth), dtype=torch.bool)
    seen = score(found, truth, decoys).close
    if not len(decoys) or not len(found.x):
        return seen
    # Adam's steps keep little but each gradient's sign, which is a record's silhouette.
    outlines = (found.x > 0.5, truth > decoys.min(), decoys > decoys.min())
    return seen | _are_close(*(own.double() for own in outlines))


def _are_close(claims: Tensor, truth: Tensor, decoys: Tensor) -> Tensor:
    gaps, nearest = _distances(truth, claims).min(1)
    sides = (_distances(own, decoys[:MOST_DECOYS]).amin(1) for own in (truth, claims[nearest]))
    return gaps < CLOSE * torch.minimum(*sides)


def _firsts(records: Tensor) -> Tensor:
    kinds = records.flatten(1).unique(dim=0, return_inverse=True)[1]
    places = torch.arange(len(records), device=kinds.device)
    return (
        places.new_zeros(int(kinds.max()) + 1)
        .scatter_reduce(0, kinds, places, "amin", include_self=False)
        .sort()[0]
    )


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """For words, the number of places that differ."""
    norm = 2 if first.is_floating_point() else 0
    return torch.cdist(first.flatten(1).double(), second.flatten(1).double(), norm).nan_to_num(
        1e30, 1e30
    )


def _are_equal(first: Tensor, second: Tensor, scale: Tensor) -> Tensor:
    allowed = EXACT * float(scale.max() - scale.min()) if first.is_floating_point() else 0
    return (first - second).flatten(1).abs().amax(1) <= allowed
