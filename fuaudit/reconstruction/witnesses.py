"""Peeling without the model's errors, for updates of many steps and models with dropout or norms.

Two cells that agree hold the same single record. Once some records are known, cells need only
agree outside their span.
"""

import torch
from torch import Tensor, nn

from fuaudit.reconstruction.cells import Cells, distinct, sketched

SAME = 5e-3
MOST_WAVES = 30
CLEAR = 300
"""How far above the rounding a cell must stand, for its direction to be trusted."""


def witnessed(cells: Cells) -> Tensor:
    sums, known = cells.sums, cells.sums[:0]
    for _ in range(MOST_WAVES):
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
        groups = [where[own] for own in agree[leaders]]
        new = torch.stack([_solved(rest[own], parts[own], outputs[own], known) for own in groups])
        new = new[_is_plausible(cells, new, groups)]
        joined = torch.cat([known, new])
        if len(joined := joined[distinct(joined, 4 * SAME)]) == len(known):
            break
        known = joined
    return known[:, :-1]


def _solved(rest: Tensor, parts: Tensor, outputs: Tensor, known: Tensor) -> Tensor:
    """The record's part along a known one shows in the cell that is furthest from holding
    that one. Units drift while a client trains, so the nearer ones may have held it."""
    factors = rest @ rest[0] / (rest[0] @ rest[0])
    along = (parts / factors[:, None]).gather(0, outputs.argmin(0, keepdim=True))[0]
    record = factors @ rest / (factors @ factors) + along @ known
    return record / record[-1]


def _is_plausible(cells: Cells, records: Tensor, groups: list[Tensor]) -> Tensor:
    """A record lies in the cells that show it, and in no empty one."""
    holding = cells.holding(cells.first.outputs(records[:, :-1]))
    inside = torch.stack(
        [own[group].float().mean() for own, group in zip(holding, groups, strict=True)]
    )
    empty = (holding & (cells.sums == 0).all(1)).sum(1)
    return records.isfinite().all(1) & (inside > 0.7) & (empty <= 0.1 * holding.sum(1))
