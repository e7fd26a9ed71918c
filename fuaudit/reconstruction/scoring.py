"""Matching claimed records with the true ones, one to one, with unseen records as a control."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fuaudit.reconstruction.layer import NotApplicable
from fuaudit.reconstruction.recovery import Recovered, Target, read_rows
from fuaudit.reconstruction.update import Update

EXACT = 1e-4
"""The largest error in any value, as a share of the values' range."""
CLOSE = 0.5
"""A claim is close if its distance to its record is under this share of the distance from either
to the nearest unseen record. A blurry average fails, since it is as near to unseen records."""
MOST_UNSEEN = 2000


@dataclass(frozen=True)
class Score:
    """Each tensor has one entry per true record. Copies of one record count once."""

    truth: Tensor
    claim: Tensor
    """Which claim is matched with it, or -1."""
    exact: Tensor
    close: Tensor
    """Exact, or recognisably that record."""
    isolated: Tensor
    """Exact at the input of the first dense layer, whatever the layers before it lose."""
    real_claims: int


def score(found: Recovered, truth: Tensor, unseen: Tensor) -> Score:
    truth = _without_copies(truth)
    claim = torch.full((len(truth),), -1, device=truth.device)
    exact, close, isolated = (claim > 0 for _ in range(3))
    if not len(found.x):
        return Score(truth, claim, exact, close, isolated, 0)
    gaps = _distances(truth, found.x)
    records, claims = map(torch.from_numpy, linear_sum_assignment(gaps.cpu().numpy()))
    claim[records] = claims.to(claim)
    exact[records] = _are_equal(truth[records], found.x[claims], truth)
    isolated |= exact
    is_real = _are_equal(truth[gaps.argmin(0)], found.x, truth)
    if found.first and found.features is not None:
        fed = found.first.features(truth)
        nearest = _distances(fed, found.features)
        isolated |= _are_equal(fed, found.features[nearest.argmin(1)], fed)
        is_real |= _are_equal(fed[nearest.argmin(0)], found.features, fed)
    if len(unseen):
        close[records] = _are_close(gaps[records, claims], truth[records], found.x[claims], unseen)
    # Where every row is claimed, the published measure counts exact ones alone.
    if found.probe != "rows":
        is_real[claims] |= close[records]
    return Score(truth, claim, exact, close | exact, isolated, int(is_real.sum()))


def in_single_rows(target: Target, update: Update, truth: Tensor, unseen: Tensor) -> Tensor:
    """Which true records someone would recognise who just looked at each row of the update."""
    truth = _without_copies(truth)
    try:
        found = read_rows(target, update, inputs_only=True)
    except NotApplicable:
        return truth.new_zeros(len(truth), dtype=torch.bool)
    seen = score(found, truth, unseen).close
    if not len(unseen) or not len(found.x):
        return seen
    # Adam's steps keep little but each gradient's sign, which is a record's silhouette.
    outlines = found.x > 0.5, truth > unseen.min(), unseen > unseen.min()
    claims, truth, unseen = (outline.double() for outline in outlines)
    gaps, nearest = _distances(truth, claims).min(1)
    return seen | _are_close(gaps, truth, claims[nearest], unseen)


def _are_close(gaps: Tensor, truth: Tensor, claims: Tensor, unseen: Tensor) -> Tensor:
    """For pairs of a true record and a claim, which lie `gaps` apart."""
    to_unseen = (_distances(side, unseen[:MOST_UNSEEN]).amin(1) for side in (truth, claims))
    return gaps < CLOSE * torch.minimum(*to_unseen)


def _without_copies(records: Tensor) -> Tensor:
    kinds = records.flatten(1).unique(dim=0, return_inverse=True)[1]
    return records[np.sort(np.unique(kinds.cpu().numpy(), return_index=True)[1])]


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """For words, the number of places that differ."""
    norm = 2 if first.is_floating_point() else 0
    gaps = torch.cdist(first.flatten(1).double(), second.flatten(1).double(), norm)
    return gaps.nan_to_num(1e30, 1e30)


def _are_equal(first: Tensor, second: Tensor, scale: Tensor) -> Tensor:
    allowed = EXACT * float(scale.max() - scale.min()) if first.is_floating_point() else 0
    return (first - second).flatten(1).abs().amax(1) <= allowed
