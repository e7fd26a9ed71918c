"""Separating records under honest weights, by the update's low rank and the ReLU's zeros.

As in SPEAR (Dimitrov et al. 2024), the records span the update's rows and their errors its
columns, and an error is the one vector there that is zero wherever its record leaves a unit off.
SPEAR finds those by sampling, at a cost exponential in the batch. Here gradient descent moves
guesses until the errors that the model gives them span the columns.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fuaudit.reconstruction.layer import FirstLayer
from fuaudit.reconstruction.update import Update
from fuaudit.simulation.engine.gradients import as_matrix

MOST_RECORDS = 300
CLEAR_GAP = 2
STEPS, STEPS_BETWEEN_RESTARTS = 400, 50
SOFTNESS = 0.3, 0.03
SHARPENINGS = 10
MOST_SAMPLED, SAMPLES = 20, 2000
MOST_ATTEMPTS, PATIENCE = 25, 3
ZERO = 3e-3
"""One record's error is at most this share of its full size at the units that it leaves off."""
AGREEMENTS = 0.97, 0.9
"""To claim a record, this share of its ReLU pattern must match its error's zeros. The first value
applies if some records were not found, and the second if all were."""


@dataclass(frozen=True)
class _Problem:
    first: FirstLayer
    live: Tensor
    """The units that the update touched. The other tensors here cover only those."""
    ends: Tensor
    """The layer's weights at the start and at the end of the update."""
    pulls: Tensor
    """Rows that span the records' errors at the logits."""
    rng: torch.Generator

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.rng).to(self.ends.device)


def separate(first: FirstLayer, update: Update, seed: int) -> tuple[Tensor, bool]:
    """The records, and whether they explain the whole update."""
    rows = first.matrix_of(update.change)
    ends = torch.stack([first.matrix, first.matrix_of(update.end) if update.end else first.matrix])
    noise = update.rounding(first.names)
    rank, nothing = _rank(rows, noise), rows[:0, :-1]
    if not rank and update.end:
        rows = _without_decay(rows, first.matrix)
        rank = _rank(rows, noise)
    if not 0 < rank <= MOST_RECORDS:
        return nothing, False
    live = rows.abs().amax(1) > 3 * noise
    rows, last = rows[live], as_matrix(update.change, first.last).double()
    pulls = torch.linalg.svd(last, full_matrices=False)[0].T[: min(rank + 1, first.classes - 1)]
    pulls = pad(pulls, (first.classes - pulls.shape[1], 0))
    problem = _Problem(first, live, ends[:, live], pulls, torch.Generator().manual_seed(seed))

    columns, sizes, basis = _leading(rows, rank)
    sure, unsure, patience = columns.T[:0], columns.T[:0], PATIENCE
    for _ in range(MOST_ATTEMPTS):
        guesses, errors = _descend(problem, columns, sizes, basis, sure)
        errors, levels = _sharpen(problem, columns, guesses, errors)
        if 1 < rank <= MOST_SAMPLED and (missed := levels >= ZERO).any():
            known = torch.cat([sure, errors[~missed]])
            drawn = _sampled(problem, columns, guesses[missed], errors[missed], known)
            levels[missed] = levels[missed].where((drawn == errors[missed]).all(1), 0)
            errors[missed] = drawn
        count, unsure = len(sure), errors[:0]
        for at in levels.argsort():
            if levels[at] < ZERO and _outside(errors[at, None], sure).norm() > 1e-3:
                sure = torch.cat([sure, errors[at, None]])
            else:
                unsure = torch.cat([unsure, errors[at, None]])
        is_progress = len(sure) - count > (rank - count) / 20
        patience = PATIENCE if is_progress else patience - 1 - (not count)
        if len(sure) == rank or patience <= 0:
            break

    records = _records(torch.cat([sure, unsure]), rows)[: len(sure)]
    if is_whole := len(sure) == rank:
        # The records now say exactly where their errors are zero.
        sharper, levels = _sharpen(problem, columns, records, sure)
        sure = sharper.where(levels[:, None] < ZERO, sure)
        records = _records(sure, rows)
    # Any error that was not found blurs the records. Their ReLU patterns show by how much.
    outputs, size = records @ problem.ends.mT, sure.abs()
    is_on = size > ZERO * size.quantile(0.9, 1, keepdim=True) if len(sure) else size > 0
    agreement = ((outputs > 0) == is_on).any(0).double().mean(1)
    return records[agreement >= AGREEMENTS[is_whole], :-1], is_whole


def _records(errors: Tensor, rows: Tensor) -> Tensor:
    records: Tensor = torch.linalg.pinv(errors.T) @ rows
    return records / records[:, -1:]


def _rank(rows: Tensor, noise: float) -> int:
    """The number of records, or 0 if the update is not of low rank."""
    rows = rows[rows.any(1)][:, rows.any(0)]
    if min(rows.shape) < 3:
        return 0
    sizes = torch.linalg.svdvals(rows)
    # The widest gap that has only rounding below it.
    sizes = sizes[: int(0.7 * len(sizes)) + 1].clamp_min(noise / 100)
    gaps = sizes[:-1] / sizes[1:] * (sizes[1:] < 3 * noise * math.sqrt(max(rows.shape)))
    rank = int(gaps.argmax()) + 1
    return rank if gaps.max() > CLEAR_GAP and 2 * rank < len(rows) else 0


def _leading(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    columns, sizes, basis = torch.linalg.svd(matrix, full_matrices=False)
    return columns[:, :rank], sizes[:rank], basis[:rank]


def _without_decay(rows: Tensor, weights: Tensor) -> Tensor:
    """Weight decay adds a multiple of the weights, which shows outside the leading directions."""
    for _ in range(3):
        columns, _, basis = _leading(rows, min(rows.shape) // 2)
        rest, decay = (_outside(_outside(m, basis).T, columns.T) for m in (rows, weights))
        rows = rows - (rest * decay).sum() / decay.square().sum().clamp_min(1e-300) * weights
    return rows


def _outside(vectors: Tensor, rows: Tensor) -> Tensor:
    """The part of each vector that is orthogonal to the span of `rows`."""
    basis: Tensor = torch.linalg.qr(rows.T)[0].to(vectors)
    return vectors - vectors @ basis @ basis.T


@torch.enable_grad()
def _descend(
    problem: _Problem, columns: Tensor, sizes: Tensor, basis: Tensor, sure: Tensor
) -> tuple[Tensor, Tensor]:
    """Guesses at the records whose errors are not yet `sure`, and those errors."""
    count, taken = len(sizes) - len(sure), torch.linalg.qr(sure.T)[0].float()
    rest = _outside((columns * sizes).T, sure).T
    columns, _, turn = _leading(rest, count)
    basis, target = turn @ basis, columns.float()
    # A guess is moved in coordinates in which every direction changes the units equally.
    reach, to_reach = torch.linalg.qr(problem.ends.mean(0) @ basis.T)
    to_records = torch.linalg.solve(to_reach.T, basis)
    reach = reach.float() * math.sqrt(len(reach))
    readings = normalize(rest @ turn.T @ to_reach.T) * (rest @ turn.T @ basis[:, -1:]).sign()
    centre = normalize(readings.mean(0), dim=0).float()

    def drawn() -> tuple[Tensor, Tensor]:
        place = normalize(centre + 0.7 * problem.normal(count, count) / math.sqrt(count))
        return place, problem.normal(count, len(problem.pulls))

    places, pulls = (start.requires_grad_() for start in drawn())
    groups = [{"params": [places], "lr": 0.1 / math.sqrt(count)}, {"params": [pulls], "lr": 0.15}]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.95))
    ridge = 1e-4 * torch.eye(count).to(reach)
    for step in range(STEPS):
        if step % STEPS_BETWEEN_RESTARTS == 0:
            slopes = _slopes(problem, places.detach().double() @ to_records)
        softness = SOFTNESS[0] * (SOFTNESS[1] / SOFTNESS[0]) ** (step / STEPS)
        gates = (normalize(places) @ reach.T / softness).sigmoid()
        errors = gates * (pulls[:, None] @ slopes)[:, 0]
        novel = normalize(errors - errors @ taken @ taken.T)
        inverse, seen = torch.linalg.inv(novel @ novel.T + ridge), novel @ target
        explained = inverse @ seen
        optimizer.zero_grad()
        (-(seen * explained).sum()).backward()
        optimizer.step()
        with torch.no_grad():
            places.copy_(normalize(places))
            if (step + 1) % STEPS_BETWEEN_RESTARTS == 0 and step < 0.7 * STEPS:
                use = explained.square().sum(1) / inverse.diagonal()
                idle = use < 0.6 * use.median()
                places[idle], pulls[idle] = (fresh[idle] for fresh in drawn())
    return places.detach().double() @ to_records, errors.detach().double()


def _slopes(problem: _Problem, guesses: Tensor) -> Tensor:
    """The error that each pull gives each unit if it is on, as `[guesses, pulls, units]`."""
    first = problem.first
    outputs = first.outputs(guesses[:, :-1] / guesses[:, -1:].abs().clamp_min(1e-12))
    outputs = outputs.clamp_min(1e-9).requires_grad_()
    totals = first.logits(outputs).sum(0) @ problem.pulls.T
    by_pull = [torch.autograd.grad(total, outputs, retain_graph=True)[0] for total in totals]
    slopes = torch.stack(by_pull, 1)[..., problem.live]
    return (slopes / slopes.square().mean((1, 2), keepdim=True).sqrt().clamp_min(1e-30)).float()


def _sharpen(
    problem: _Problem, columns: Tensor, guesses: Tensor, errors: Tensor
) -> tuple[Tensor, Tensor]:
    """The column vectors that come nearest to zero where each guess is off, and how near."""
    outputs = (guesses @ problem.ends.mT).amax(0)
    off = (-outputs / (0.1 * outputs.std(1, keepdim=True)) - 1).sigmoid()
    errors = normalize(errors @ columns) @ columns.T
    ridge = 1e-15 * torch.eye(columns.shape[1]).to(off)
    for _ in range(SHARPENINGS):
        level = (((errors.abs() + 1e-14).log() * off).sum(1) / off.sum(1).clamp_min(1e-9)).exp()
        weights = off / (1 + (errors / level[:, None]).square())
        grams = torch.cat([columns.T * chunk[:, None] @ columns for chunk in weights.split(16)])
        errors = normalize(torch.linalg.solve_ex(grams + ridge, errors @ columns)[0]) @ columns.T
    # Any vector here can be zero in as many places as there are records, so those do not count.
    rank, ordered = columns.shape[1], errors.abs().sort(1)[0]
    beyond = ((off.sum(1) + rank) / 2).long().clamp(rank + 4, len(columns) - 1)
    levels = ordered.gather(1, beyond[:, None])[:, 0] / ordered[:, -max(1, len(columns) // 20)]
    return errors.nan_to_num(), levels.nan_to_num(1)


def _sampled(
    problem: _Problem, columns: Tensor, guesses: Tensor, errors: Tensor, sure: Tensor
) -> Tensor:
    """SPEAR's own search, for few records: vectors that vanish on random units where a guess is
    probably off. One that vanishes on many more takes the place of that guess's error."""
    rank, errors, units = columns.shape[1], errors.clone(), normalize(columns)
    outputs = (guesses @ problem.ends.mT).amax(0)
    off = (-2 * outputs / outputs.std(1, keepdim=True)).sigmoid().square().cpu()
    for at, chances in enumerate(off):
        drawn = (chances + 1e-9).expand(SAMPLES, -1).multinomial(rank - 1, generator=problem.rng)
        vectors = torch.linalg.qr(units[drawn].mT, "complete")[0][..., -1]
        found = vectors @ columns.T
        is_new = _outside(found, sure).norm(dim=1) > 0.01
        zeros = ((vectors @ units.T).abs() < ZERO / 10).sum(1) * is_new
        if zeros.max() > rank + 3:
            errors[at] = found[zeros.argmax()]
            sure = torch.cat([sure, errors[at, None]])
    return errors
