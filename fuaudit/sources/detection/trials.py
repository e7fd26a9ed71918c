"""Settling how the model is built and fed, by how well the before model then predicts the data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import dropwhile
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fuaudit.arrays import Floats, Rows
from fuaudit.data.encoding import positions
from fuaudit.errors import InputError
from fuaudit.models.architecture import Architecture
from fuaudit.models.outputs import readings, returning_logits
from fuaudit.models.scores import margins
from fuaudit.models.state import State
from fuaudit.sources.detection.labels import class_orders
from fuaudit.sources.detection.preprocessing import Feeding
from fuaudit.sources.detection.sets import Sets
from fuaudit.usercode import running

TEMPERATURES = np.geomspace(1 / 4, 4, 13)
# In standard errors.
CLEARLY_BETTER, UNCLEAR = 2.0, 1.0
SLIGHT = 0.01
SAME_FUNCTION = 0.97
BATCH = 250
MOST_MOVES, SCREENED, PROMISING = 3, 100, 3
KEPT_INPUTS = 32
WRONG_NETWORK = "Check the records' shape, or name your class with --model file.py:Name."
WRONG_SHAPE = (
    "Check the records' width, --label and --drop, or give your --model. If training knew a "
    "category that these files lack, list the model's inputs with --columns FILE."
)


@dataclass(frozen=True, eq=False)
class Candidate:
    architecture: Architecture
    before: State

    @cached_property
    def takes_words(self) -> bool:
        layers = (m for m in self.architecture.template.modules() if list(m.parameters(False)))
        return isinstance(next(layers), nn.Embedding | nn.EmbeddingBag)

    def typed(self, x: Tensor) -> Tensor:
        return x.long() if self.takes_words and torch.equal(x.long(), x) else x.float()


@dataclass(frozen=True, eq=False)
class Trial:
    candidate: Candidate
    feeding: Feeding
    architecture: Architecture
    """The candidate's, now returning logits."""
    reading: str
    classes: list[str]
    logits: Floats
    labels: Rows
    losses: Floats
    """Per record, at the best temperature: a wrong activation often just rescales the logits."""


class Trials:
    def __init__(
        self, sets: Sets, seen: Rows, unseen: Rows, classes: Sequence[str], device: torch.device
    ) -> None:
        self.sets, self.classes, self.device = sets, classes, device
        self.rows = np.concatenate([seen, unseen])
        self.parts = [slice(len(seen))] * bool(len(seen)) + [slice(len(seen), None)]
        self.failures: list[InputError] = []
        self.refused: set[tuple[Candidate, int | None]] = set()
        self.encode = lru_cache(KEPT_INPUTS)(lambda feeding: feeding.encode(self.rows))

    def run(self, candidate: Candidate, feedings: Iterable[Feeding]) -> list[Trial]:
        """The trials that the model accepts. `failures` says why it refused the others."""
        module = candidate.architecture.seeded(0).to(self.device).eval()
        module.load_state_dict(candidate.before)
        trials = []
        for feeding in feedings:
            if feeding.width and (candidate, feeding.width) in self.refused:
                continue
            try:
                trials += self._run(candidate, module, feeding)
            except InputError as error:
                self.failures.append(error)
                self.refused.add((candidate, feeding.width))
        return trials

    @torch.no_grad()
    def _run(self, candidate: Candidate, module: nn.Module, feeding: Feeding) -> list[Trial]:
        x, name = candidate.typed(self.encode(feeding)), candidate.architecture.name
        where = (
            f"{self.sets.data.name}: its records, of shape {list(x.shape[1:])}, do not fit {name}"
        )
        batches = x.tensor_split(-(-len(x) // BATCH))
        with running(where, WRONG_SHAPE if feeding.width else WRONG_NETWORK):
            outputs: list[Any] = [module(batch.to(self.device)) for batch in batches]
        trials, failure = [], InputError(f"{name}: returns no class scores. Give a classifier.")
        for reading in readings(outputs[0], len(batches[0])):
            logits = torch.cat([reading.logits(output) for output in outputs]).cpu()
            architecture = returning_logits(candidate.architecture, reading, outputs[0])
            try:
                orders = class_orders(self.sets, logits.shape[1], self.classes)
            except InputError as error:
                failure = error
                continue
            for order in orders:
                labels = positions(self.sets.data.labels[self.rows], order)
                own = (architecture, str(reading), order, logits.numpy(), labels)
                trials.append(Trial(candidate, feeding, *own, self._losses(logits, labels)))
        if not trials:
            # The model took these records, so this says more than any refusal of others.
            self.failures.insert(0, failure)
        return trials

    def _losses(self, logits: Tensor, labels: Rows) -> Floats:
        y = torch.from_numpy(labels)
        scaled = [
            nn.functional.cross_entropy(logits * t, y, reduction="none") for t in TEMPERATURES
        ]
        losses = torch.stack(scaled).nan_to_num(1e6, 1e6).double().numpy()
        return np.concatenate([losses[losses[:, p].mean(1).argmin(), p] for p in self.parts])

    def score(self, trial: Trial) -> float:
        """Lower is better. In logs, since the low loss on seen records is the most telling."""
        sizes = [len(trial.losses[part]) for part in self.parts]
        logs = [np.log(trial.losses[part].mean() + 0.01) for part in self.parts]
        return float(np.average(logs, weights=sizes))

    def lead(self, better: Trial, worse: Trial) -> float:
        """By how many standard errors `better` wins."""
        sizes = [(better.losses[p] + worse.losses[p]).mean() / 2 + 0.01 for p in self.parts]
        gains = [
            (worse.losses - better.losses)[p] / s for p, s in zip(self.parts, sizes, strict=True)
        ]
        gain = np.concatenate(gains)
        return float(gain.mean() / (gain.std() / np.sqrt(len(gain)) + 1e-12))

    @cached_property
    def _screen(self) -> "Trials":
        """On a few of the records, for the many designs that will not fit."""
        seen, unseen = (self.rows[part][:SCREENED] for part in (self.parts[0], self.parts[-1]))
        return Trials(
            self.sets, seen[: len(seen) * (len(self.parts) - 1)], unseen, self.classes, self.device
        )

    def _takes(self, candidate: Candidate, feedings: Sequence[Feeding]) -> bool:
        return any(self._screen.run(candidate, [feeding]) for feeding in feedings)

    def _neighbours(self, candidate: Candidate, feeding: Feeding) -> list[Candidate]:
        if not (neighbours := candidate.architecture.neighbours):
            return []
        shape = tuple(self._screen.encode(feeding).shape[1:])
        return [Candidate(other, candidate.before) for other in neighbours(shape)]

    def _promising(
        self, candidates: Sequence[Candidate], fed: Feeding, most: int
    ) -> list[Candidate]:
        """In their own order. Only designs that lead on to others come in such numbers."""
        if not any(candidate.architecture.neighbours for candidate in candidates):
            return [*candidates]
        screened = [own for other in candidates for own in self._screen.run(other, [fed])]
        best = {own.candidate for own in sorted(screened, key=self._screen.score)[:most]}
        return [candidate for candidate in candidates if candidate in best]

    def _nearby(self, trial: Trial) -> list[Trial]:
        fed = trial.feeding
        others = self._promising(self._neighbours(trial.candidate, fed), fed, PROMISING)
        return [own for other in others for own in self.run(other, [fed])]

    def choose(
        self, candidates: Sequence[Candidate], feedings: Sequence[Feeding]
    ) -> tuple[Trial, list[Trial], list[Trial]]:
        """The best trial, those that fit as well and compute the same, and those that do not."""
        # A convolutional network's padding and pooling must suit the size of its images.
        candidates = [*dropwhile(lambda own: not self._takes(own, feedings), candidates)] or [
            other
            for feeding in feedings
            for other in self._neighbours(candidates[0], feeding)
            if self._takes(other, [feeding])
        ][:1]
        if not candidates or not (first := self.run(candidates[0], feedings)):
            raise [*self._screen.failures, *self.failures][0]
        feedings = list(dict.fromkeys(trial.feeding for trial in first))
        fed = min(first, key=self.score).feeding
        trials = first + [
            trial
            for other in self._promising(candidates[1:], fed, 2 * PROMISING)
            for trial in self.run(other, [fed])
        ]
        if (best := min(trials, key=self.score)).candidate is not candidates[0]:
            trials += self.run(best.candidate, [other for other in feedings if other is not fed])
            best = min(trials, key=self.score)

        for move in range(MOST_MOVES):
            nearby = self._nearby(best)
            better = min(nearby, key=self.score, default=best)
            if not self.lead(better, best) > CLEARLY_BETTER:
                # Of those that compute the same, the one with the usual activation is named.
                same = [own for own in nearby if agreement(own, best) >= SAME_FUNCTION] * (move > 0)
                trials, candidates = same + trials, [*(own.candidate for own in same), *candidates]
                break
            best, trials, candidates = better, nearby, [trial.candidate for trial in nearby]
        tied = [trial for trial in trials if self.lead(best, trial) < CLEARLY_BETTER]
        alike = [trial for trial in tied if agreement(trial, best) >= SAME_FUNCTION]
        usual = min(
            [own for own in alike if self.score(own) < self.score(best) + SLIGHT] or [best],
            key=lambda own: (candidates.index(own.candidate), feedings.index(own.feeding)),
        )
        others = [trial for trial in tied if trial not in (best, *alike)]
        return usual, alike, [trial for trial in others if self.lead(best, trial) < UNCLEAR]


def agreement(first: Trial, second: Trial) -> float:
    own = [margins(np.nan_to_num(trial.logits), trial.labels) for trial in (first, second)]
    return float(np.corrcoef(own[0], own[1])[0, 1]) if min(map(np.std, own)) > 0 else 0
