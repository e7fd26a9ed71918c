"""Scoring any model on the sample, in the same way for the audited pair and for shadows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.audit.table import ClassScores, Sample, Signal
from fuaudit.models.protocols import Batch, HasFeatures, Model
from fuaudit.scoring.case import RecordSets
from fuaudit.scoring.models import Models
from fuaudit.scoring.perturbations import noise
from fuaudit.scoring.signals import OF_EVERY_PAIR
from fuaudit.seeds import derive, generator
from fuaudit.simulation.defenses.outputs import OutputDefense
from fuaudit.simulation.federated.history import History

# Heavy, like a brief relearning: given time, a new layer finds the class in any model.
RIDGE = 10
FITTED_ON = 5000


@dataclass(frozen=True)
class Scorer:
    """It holds neither of the audited models, so a worker is not sent those."""

    sets: RecordSets
    sample: Sample
    rows: Rows
    """The row of each position in the sample."""
    public: Rows
    residuals: Tensor | None
    """Each record's PCA residual, from which its perturbed copies are made."""
    defenses: list[OutputDefense]
    signals: list[Signal]
    seed: int

    @cached_property
    def _order(self) -> Rows:
        return np.argsort(self.rows)

    def positions(self, rows: Rows) -> Rows:
        """Of those `rows` that are in the sample."""
        rows = rows[np.isin(rows, self.rows)]
        return self._order[np.searchsorted(self.rows[self._order], rows)]

    def score(self, model: Model, rows: Rows, shift: Tensor | None = None) -> Predictions:
        return model.score_records(Batch(self.sets.records, rows, shift))

    def predict(self, model: Model) -> Predictions:
        """On the sample and its perturbed copies: in full, and under each defense on outputs."""
        shifts = [None] if self.residuals is None else [None, -self.residuals, self.residuals]
        plain = [self.score(model, self.rows, shift) for shift in shifts]

        def queried(clean: Predictions, shift: Tensor | None, copy: int | None) -> Floats:
            if copy is None:
                return clean.logits
            noisy = noise(self.sets.records, self.rows, self.public, derive(self.seed, copy))
            return self.score(
                model, self.rows, noisy if shift is None else noisy.add_(shift)
            ).logits

        def joined(first: Predictions, *copies: Predictions) -> Predictions:
            return replace(first, perturbed=[copy.margins for copy in copies])

        served = {}
        for defense in self.defenses:
            # Each model draws its own noise.
            rng = generator(self.seed, "queries", plain[0].logits[:8].tobytes().hex())
            queries = (partial(queried, *copy) for copy in zip(plain, shifts, strict=True))
            restored = (defense.restored(query, rng) for query in queries)
            served[str(defense)] = joined(
                *(Predictions.from_logits(logits, self.sample.labels) for logits in restored)
            )
        return replace(joined(*plain), served=served)

    def models(self, before: Model, afters: Sequence[Model], history: History | None) -> Models:
        return Models(self.sets.records, before, afters, history, self.public, self.seed)

    def measure(self, models: Models, parts: Sequence[Rows]) -> list[dict[Signal, Floats]]:
        """For each after model. Signals can be costly, so they are 0 where no attack reads them."""
        wanted = np.unique(np.concatenate([*parts, self.sample.attacker_retained]))
        pairs: list[dict[Signal, Floats]] = [{} for _ in models.afters]
        for name in filter(OF_EVERY_PAIR.__contains__, self.signals):
            measured = OF_EVERY_PAIR[name](models, self.rows[wanted])
            for signals, values in zip(pairs, measured, strict=True):
                signals[name] = np.zeros((len(self.rows), values.shape[1]), np.float32)
                signals[name][wanted] = values
        return pairs

    def score_classes(self, model: Model) -> list[ClassScores]:
        """One for each deleted class: pooled, one that is still held would be averaged away."""
        sets = self.sets

        def features(rows: Rows) -> Floats:
            if isinstance(model, HasFeatures):
                return model.features(Batch(sets.records, rows)).astype(np.float64)
            return self.score(model, rows).features.astype(np.float64)

        forget = sets.forget[np.isin(sets.labels[sets.forget], sets.deleted_classes)]
        fit = generator(self.seed, "class").permutation(sets.shadow)[:FITTED_ON]
        x, tested = features(fit), features(np.concatenate([forget, self.rows[self.sample.test]]))
        mean, scale = x.mean(0), x.std(0) + 1e-9
        x, tested = (x - mean) / scale, (tested - mean) / scale
        truth = sets.labels[fit, None] == sets.deleted_classes
        layer = np.linalg.solve(x.T @ x + RIDGE * len(x) * np.eye(x.shape[1]), x.T @ truth)
        margins, found = self.score(model, forget).margins, []
        for label, scores in zip(sets.deleted_classes, (tested @ layer).T, strict=True):
            of_class = sets.labels[forget] == label
            inside, outside = scores[: len(forget)][of_class], scores[len(forget) :]
            spread = np.sqrt((inside.var() + outside.var()) / 2 + 1e-12)
            found.append(ClassScores(margins[of_class], (inside.mean() - outside.mean()) / spread))
        return found

    @cached_property
    def online_suspects(self) -> Rows:
        """As many unseen as forgotten records, so that half of them is about one forget set."""
        sample, rng = self.sample, generator(self.seed, "online suspects")
        holdout = rng.permutation(sample.holdout)[: max(len(sample.forget), 50)]
        return np.asarray(self.rows[np.sort(np.concatenate([sample.forget, holdout]))])
