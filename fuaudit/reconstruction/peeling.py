"""Peeling one gradient: find a cell with a single record, take that record out of all, repeat.

A cell's candidate is accepted as a record if backpropagating it, under some label, gives that
cell's sum.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fuaudit.reconstruction.cells import Cells, distances, distinct

TOLERANCE, SURE = 3e-4, 5e-6
SAME = 3e-3
MOST_PASSES = 200
FEWEST_VOTES, FEWEST_SURE = 3, 5


@dataclass
class _Peeled:
    records: Tensor
    """With a 1 appended."""
    shares: Tensor
    """Each record's coefficient in each cell."""
    misfits: Tensor

    def keep(self, which: Tensor) -> None:
        self.records, self.shares, self.misfits = (t[which] for t in vars(self).values())

    def add(self, *more: Tensor) -> None:
        pairs = zip(vars(self).values(), more, strict=True)
        self.records, self.shares, self.misfits = map(torch.cat, pairs)


def peel(cells: Cells, scale: float | None = None) -> tuple[Tensor, bool]:
    """The records, and whether they explain the whole gradient. `scale` is 1 over the batch."""
    left, first, is_given = cells.sums.clone(), cells.first, scale is not None
    found = _Peeled(left[:0], left.new_zeros(0, len(left)), left.new_zeros(0))
    refuted, is_open = left[:0], _is_open(cells, left, found)
    fresh = is_open
    for _ in range(MOST_PASSES):
        where, readings = cells.readings(left, fresh)
        if not len(where):
            break
        was_open, before = is_open, left[:, -1].clone()
        # A mixture that was mistaken for a record turns up, negated, in its other cells.
        wrong = _negated(found, readings, where, left)
        left += found.shares[wrong].T @ found.records[wrong]
        refuted = torch.cat([refuted, found.records[wrong]])
        found.keep(~wrong)

        outputs = first.outputs(readings[:, :-1])
        ratios = before[where, None] / first.errors_by_label(outputs, where)
        ratios[~cells.holding(outputs).gather(1, where[:, None])[:, 0]] = torch.inf
        scale = scale or commonest(ratios, TOLERANCE / 10)
        if not scale:
            break
        misfits, labels = (ratios / scale - 1).abs().nan_to_num(1).min(1)
        good = (misfits < TOLERANCE + 3 * cells.noise / before[where].abs()).nonzero()[:, 0]
        good = good[distinct(readings[good], SAME)]
        good = good[~(distances(readings[good], refuted) < SAME).any(1)]
        if len(good):
            shares = scale * cells.of(first.errors(outputs[good], labels[good]))
            # A record cannot lie in cells that are empty.
            fits = (shares.abs() * ~was_open).sum(1) <= 0.02 * shares.abs().sum(1)
            found.add(readings[good][fits], shares[fits], misfits[good][fits])
            left -= shares[fits].T @ readings[good][fits]
        is_open = _is_open(cells, left, found)
        fresh = is_open & (left[:, -1] != before)
        if not fresh.any() and _refit(cells, found, left, ~is_open):
            is_open = fresh = _is_open(cells, left, found)

    _refit(cells, found, left, ~is_open)
    witnesses = ((found.shares.abs() > 30 * cells.noise) & ~is_open).sum(1)
    is_sure = found.misfits < SURE
    # A scale that was estimated from the records fits them anyway, so a few fits prove nothing.
    is_sure &= is_given or bool((witnesses >= 2).any() or is_sure.sum() >= FEWEST_SURE)
    is_real = (witnesses >= 2) | is_sure
    return found.records[is_real, :-1], len(is_real) > 0 and not is_open.any()


def _is_open(cells: Cells, left: Tensor, found: _Peeled) -> Tensor:
    taken = found.records.abs().amax(1) @ found.shares.abs()
    return left.abs().amax(1) > 10 * cells.noise + 2 * TOLERANCE * taken


def _negated(found: _Peeled, readings: Tensor, where: Tensor, left: Tensor) -> Tensor:
    shares = found.shares[:, where]
    cancels = (shares + left[where, -1]).abs() < 0.01 * shares.abs()
    return (cancels & (distances(found.records, readings) < SAME)).any(1)


def commonest(ratios: Tensor, window: float) -> float | None:
    """The update's scale, as the mode of `ratios`: single records agree on it, mixtures do not."""
    best, scale = FEWEST_VOTES - 1, None
    for sign in (1, -1):
        ordered = (sign * ratios[ratios.isfinite() & (sign * ratios > 0)]).log().sort()[0]
        if len(ordered):
            ends = torch.searchsorted(ordered, ordered + window)
            votes, start = (ends - torch.arange(len(ends), device=ends.device)).max(0)
            if votes > best:
                best, scale = int(votes), sign * float(ordered[start + votes // 2].exp())
    return scale


def _refit(cells: Cells, found: _Peeled, left: Tensor, closed: Tensor) -> bool:
    """Rounding piles up along a chain of peelings, and least squares on the emptied cells undoes
    it. True if that moved anything that mattered."""
    if not len(found.records):
        return False
    shares = found.shares[:, closed]
    gram = shares @ shares.T
    gram.diagonal().mul_(1 + 1e-9).add_(cells.noise**2)
    step = torch.linalg.solve(gram, shares @ left[closed])
    left -= found.shares.T @ step
    records = found.records + step
    found.records, found.shares = records / records[:, -1:], found.shares * records[:, -1:]
    return bool(step.abs().max() > TOLERANCE / 10 * records.abs().max())
