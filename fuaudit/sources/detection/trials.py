"""Choosing the architecture and preprocessing with which the before model predicts best."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import dropwhile
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.predictions import margins
from fuaudit.data.encoding import positions
from fuaudit.errors import InputError
from fuaudit.models.architecture import Architecture
from fuaudit.models.outputs import readings, returning_logits
from fuaudit.models.state import State
from fuaudit.sources.detection.labels import class_orders
from fuaudit.sources.detection.preprocessing import Preprocessing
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
    preprocessing: Preprocessing
    architecture: Architecture
    """The candidate's, now returning logits."""
    reading: str
    classes: list[str]
    logits: Floats
    labels: Rows
    losses: Floats
    """Per record, at the best temperature: a wrong activation often just rescales the logits."""

    @property
    def name(self) -> str:
        return f"{self.architecture.name} {self.preprocessing.description}".strip()


class Trials:
    def __init__(
        self, sets: Sets, seen: Rows, unseen: Rows, classes: Sequence[str], device: torch.device
    ) -> None:
        self.sets, self.classes, self.device = sets, classes, device
        self.rows = np.concatenate([seen, unseen])
        self.parts = [slice(len(seen))] * bool(len(seen)) + [slice(len(seen), None)]
        self.failures: list[InputError] = []
        self.refused: set[tuple[Candidate, int | None]] = set()
        self.encode = lru_cache(KEPT_INPUTS)(lambda preprocessing: preprocessing.encode(self.rows))

    def run(self, candidate: Candidate, preprocessings: Iterable[Preprocessing]) -> list[Trial]:
        """The trials that the model accepts. `failures` says why it refused the others."""
        module = candidate.architecture.seeded(0).to(self.device).eval()
        module.load_state_dict(candidate.before)
        trials = []
        for preprocessing in preprocessings:
            if preprocessing.width and (candidate, preprocessing.width) in self.refused:
                continue
            try:
                trials += self._run(candidate, module, preprocessing)
            except InputError as error:
                self.failures.append(error)
                self.refused.add((candidate, preprocessing.width))
        return trials

    @torch.no_grad()
    def _run(
        self, candidate: Candidate, module: nn.Module, preprocessing: Preprocessing
    ) -> list[Trial]:
        x, name = candidate.typed(self.encode(preprocessing)), candidate.architecture.name
        shape = list(x.shape[1:])
        where = f"{self.sets.data.name}: its records, of shape {shape}, do not fit {name}"
        batches = x.tensor_split(ceil(len(x) / BATCH))
        with running(where, WRONG_SHAPE if preprocessing.width else WRONG_NETWORK):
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
                scored = (str(reading), order, logits.numpy(), labels, self._losses(logits, labels))
                trials.append(Trial(candidate, preprocessing, architecture, *scored))
        if not trials:
            # The model took these records, so this says more than any refusal of others.
            self.failures.insert(0, failure)
        return trials

    def _losses(self, logits: Tensor, labels: Rows) -> Floats:
        y = torch.from_numpy(labels)
        scaled = [cross_entropy(logits * t, y, reduction="none") for t in TEMPERATURES]
        losses = torch.stack(scaled).nan_to_num(1e6, 1e6).double().numpy()
        return np.concatenate([losses[losses[:, p].mean(1).argmin(), p] for p in self.parts])

    def score(self, trial: Trial) -> float:
        """Lower is better. In logs, since the low loss on seen records is the most telling."""
        sizes = [len(trial.losses[part]) for part in self.parts]
        logs = [np.log(trial.losses[part].mean() + 0.01) for part in self.parts]
        return float(np.average(logs, weights=sizes))

    def lead(self, better: Trial, worse: Trial) -> float:
        """By how many standard errors `better` wins."""
        gains, total = worse.losses - better.losses, better.losses + worse.losses
        gain = np.concatenate([gains[p] / (total[p].mean() / 2 + 0.01) for p in self.parts])
        return float(gain.mean() / (gain.std() / np.sqrt(len(gain)) + 1e-12))

    @cached_property
    def _screen(self) -> "Trials":
        """The same trials on a few of the records, to rule out most designs cheaply."""
        seen = self.rows[: self.parts[-1].start][:SCREENED]
        unseen = self.rows[self.parts[-1]][:SCREENED]
        return Trials(self.sets, seen, unseen, self.classes, self.device)

    def _takes(self, candidate: Candidate, preprocessings: Sequence[Preprocessing]) -> bool:
        return any(self._screen.run(candidate, [preprocessing]) for preprocessing in preprocessings)

    def _neighbours(self, candidate: Candidate, preprocessing: Preprocessing) -> list[Candidate]:
        if not (neighbours := candidate.architecture.neighbours):
            return []
        shape = tuple(self._screen.encode(preprocessing).shape[1:])
        return [Candidate(other, candidate.before) for other in neighbours(shape)]

    def _promising(
        self, candidates: Sequence[Candidate], preprocessing: Preprocessing, most: int
    ) -> list[Candidate]:
        """The `most` best on the screen, in the given order. Only convnets need screening."""
        if not any(candidate.architecture.neighbours for candidate in candidates):
            return [*candidates]
        screened = self._screen._run_each(candidates, preprocessing)
        best = {trial.candidate for trial in sorted(screened, key=self._screen.score)[:most]}
        return [candidate for candidate in candidates if candidate in best]

    def _nearby(self, trial: Trial) -> list[Trial]:
        neighbours = self._neighbours(trial.candidate, trial.preprocessing)
        promising = self._promising(neighbours, trial.preprocessing, PROMISING)
        return self._run_each(promising, trial.preprocessing)

    def _run_each(
        self, candidates: Iterable[Candidate], preprocessing: Preprocessing
    ) -> list[Trial]:
        return [trial for candidate in candidates for trial in self.run(candidate, [preprocessing])]

    def choose(
        self, candidates: Sequence[Candidate], preprocessings: Sequence[Preprocessing]
    ) -> tuple[Trial, list[Trial], list[Trial]]:
        """The best trial, the ties that predict the same, and the ties that predict otherwise."""
        fitting = [*candidates]
        if any(candidate.architecture.neighbours for candidate in candidates):
            fitting = [*dropwhile(lambda other: not self._takes(other, preprocessings), fitting)]
        if not fitting:
            # A convolutional network's padding and pooling must suit the size of its images.
            for preprocessing in preprocessings:
                neighbours = self._neighbours(candidates[0], preprocessing)
                fitting += [other for other in neighbours if self._takes(other, [preprocessing])]
            del fitting[1:]
        candidates = fitting
        if not candidates or not (first := self.run(candidates[0], preprocessings)):
            raise [*self._screen.failures, *self.failures][0]
        preprocessings = list(dict.fromkeys(trial.preprocessing for trial in first))
        preprocessing = min(first, key=self.score).preprocessing
        promising = self._promising(candidates[1:], preprocessing, 2 * PROMISING)
        trials = first + self._run_each(promising, preprocessing)
        if (best := min(trials, key=self.score)).candidate is not candidates[0]:
            untried = [other for other in preprocessings if other is not preprocessing]
            trials += self.run(best.candidate, untried)
            best = min(trials, key=self.score)

        for move in range(MOST_MOVES):
            nearby = self._nearby(best)
            better = min(nearby, key=self.score, default=best)
            if not self.lead(better, best) > CLEARLY_BETTER:
                # Of those that compute the same, the one with the usual activation is named.
                if move > 0:
                    same = [trial for trial in nearby if agreement(trial, best) >= SAME_FUNCTION]
                    trials, candidates = same + trials, [*(t.candidate for t in same), *candidates]
                break
            best, trials, candidates = better, nearby, [trial.candidate for trial in nearby]
        tied = [trial for trial in trials if self.lead(best, trial) < CLEARLY_BETTER]
        alike = [trial for trial in tied if agreement(trial, best) >= SAME_FUNCTION]
        close = [trial for trial in alike if self.score(trial) < self.score(best) + SLIGHT]
        usual = min(
            close or [best],
            key=lambda t: (candidates.index(t.candidate), preprocessings.index(t.preprocessing)),
        )
        others = [trial for trial in tied if trial not in (best, *alike)]
        return usual, alike, [trial for trial in others if self.lead(best, trial) < UNCLEAR]


def agreement(first: Trial, second: Trial) -> float:
    """The correlation of two trials' margins."""
    a, b = (margins(np.nan_to_num(trial.logits), trial.labels) for trial in (first, second))
    return float(np.corrcoef(a, b)[0, 1]) if min(np.std(a), np.std(b)) > 0 else 0
