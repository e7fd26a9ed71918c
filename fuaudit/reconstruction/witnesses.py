"""Peeling without exact errors, for updates of many steps and models with dropout or norms.

Two cells that agree hold the same single record. Once some records are known, cells need only
agree outside their span.
"""

import torch
from torch import Tensor, nn

from fuaudit.reconstruction.cells import Cells, distinct, sketched
from fuaudit.reconstruction.peeling import commonest

SAME, ALIKE = 5e-3, 0.3
MOST_PASSES = 30
CLEAR = 300
"""How far above the rounding a cell must stand, for its direction to be trusted."""


def witnessed(cells: Cells) -> Tensor:
    sums, known, scale = cells.sums, cells.sums[:0], None
    for _ in range(MOST_PASSES):
        if len(known) >= sums.shape[1] - 2:
            break
        parts = sums @ torch.linalg.pinv(known, rtol=1e-7)
        rest = sums - parts @ known
        slack = CLEAR * cells.noise + SAME * sums.abs().amax(1)
        where = (rest.abs().amax(1) > slack).nonzero()[:, 0]
        where = where[rest[where].norm(dim=1).argsort(descending=True)]
        directions = nn.functional.normalize(sketched(rest[where]))
        agree = (directions @ directions.T).abs() > 1 - SAME**2 / 2
        leaders = (agree.sum(1) > 1) & ~agree.tril(-1).any(1)
        if not leaders.any():
            break
        outputs = cells.first.outputs(known[:, :-1]).T
        groups = [where[agreeing] for agreeing in agree[leaders]]
        new = torch.stack([_solved(rest[at], parts[at], outputs[at], known) for at in groups])
        is_real = _is_plausible(cells, new, groups)
        if cells.first.has_plain_errors:
            # Cells can agree on the mean of two records of one label, but its ratio is doubled.
            basis = torch.linalg.qr(known.T)[0].T
            ratios = [_ratios(cells, *pair, rest, basis) for pair in zip(new, groups, strict=True)]
            scale = scale or commonest(torch.cat(ratios), ALIKE / 4)
            if not scale:
                break
            errors = ((ratio / scale - 1).abs().nan_to_num(9) for ratio in ratios)
            misfits = [error.quantile(0.5, 0, interpolation="higher").min() for error in errors]
            is_real &= torch.stack(misfits) < ALIKE
        new = new[is_real]
        joined = torch.cat([known, new])
        if len(joined := joined[distinct(joined, 4 * SAME)]) == len(known):
            break
        known = joined
    return known[:, :-1]


def _solved(rest: Tensor, parts: Tensor, outputs: Tensor, known: Tensor) -> Tensor:
    """The record that a group of cells shares. Its component along a known record is read from
    the cells that do not hold that one. Units drift while a client trains, so a cell is weighted by
    how far it is from holding it."""
    factors = rest @ rest[0] / (rest[0] @ rest[0])
    weights = factors[:, None] * outputs.clamp_max(0) ** 4
    along = (weights * parts).sum(0) / (weights * factors[:, None]).sum(0)
    record = factors @ rest / (factors @ factors) + along @ known
    return record / record[-1]


def _ratios(cells: Cells, record: Tensor, group: Tensor, rest: Tensor, basis: Tensor) -> Tensor:
    """The record's coefficient in each cell, divided by its error there, as `[cells, classes]`."""
    novel = record - record @ basis.T @ basis
    outputs = cells.first.outputs(record[None, :-1]).expand(len(group), -1).contiguous()
    factors = rest[group] @ novel / (novel @ novel)
    return factors[:, None] / cells.first.errors_by_label(outputs, group)


def _is_plausible(cells: Cells, records: Tensor, groups: list[Tensor]) -> Tensor:
    """A record lies in the cells that show it, and in no empty one."""
    holding = cells.holding(cells.first.outputs(records[:, :-1]))
    inside = torch.stack([holding[at, group].float().mean() for at, group in enumerate(groups)])
    empty = (holding & (cells.sums == 0).all(1)).sum(1)
    return records.isfinite().all(1) & (inside > 0.7) & (empty <= 0.1 * holding.sum(1))
