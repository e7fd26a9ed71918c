"""How much of the forgotten records' effect is left, as a share of that in the before model.

References that never saw the forget set predict each record's margin. A model that trained on
those records beats the prediction there, by more than it does on the holdout.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from fuaudit.arrays import Floats, Rows, by_group
from fuaudit.audit.attacks.evidence import Evidence
from fuaudit.audit.estimates import SideTest
from fuaudit.audit.intervals import Estimate, Z, design_effect, fieller

PERMUTATIONS = 1999
MOST_INDICES = 1 << 24
PRIOR_REFERENCES = 8
RECORDS_PER_INPUT = 40
BLEND_RIDGE = 0.002


@dataclass(frozen=True)
class Layout:
    """The `forgotten` records of the forget set, then those of the holdout."""

    forgotten: int
    strata: Rows
    groups: Rows
    components: Floats
    """Of the inputs. A smooth trend over them is nobody's own influence."""


class _Contrast:
    """The forget set against the holdout, once a model's own scale and class biases are removed.

    A model's signals are `[signals, records]`, the margins first.
    `blend` weighs them into one score.
    """

    def __init__(self, reference_mean: Floats, layout: Layout, blend: Floats) -> None:
        expected, self.blend = reference_mean[0], blend
        strata, forgotten = layout.strata, layout.forgotten
        self.forget, self.holdout = slice(forgotten), slice(forgotten, None)
        # Hard records carry the signal: easy ones score well whether seen or not.
        self.weights = expit(-expected / 2) + 1e-12
        weights = self.weights[self.holdout]
        self.shares = self.weights[self.forget] / self.weights[self.forget].sum()

        knots = np.quantile(expected[self.holdout], [0.1, 0.4])
        hinges = np.maximum(expected[:, None] - knots, 0)
        indicators = strata[:, None] == np.unique(strata[self.holdout])
        inputs = layout.components[:, : (len(strata) - forgotten) // RECORDS_PER_INPUT]
        self.design = np.column_stack(
            [np.ones(len(strata)), indicators, reference_mean.T, hinges, inputs]
        )
        root = np.sqrt(weights)
        fitted = self.design[self.holdout] * root[:, None]
        inverse = np.linalg.pinv(fitted.T @ fitted, rcond=1e-13, hermitian=True)
        self.solver = inverse @ fitted.T * root
        leverage = np.einsum("ij,ji->i", self.design[self.holdout], self.solver)
        inflation = 1 / np.maximum(1 - leverage, 0.01)

        counts = [np.bincount(strata[part], minlength=strata.max() + 1) for part in self.parts]
        like_forget = weights**2 * (counts[0] / np.maximum(counts[1], 1))[strata[self.holdout]]
        sampling = like_forget / like_forget.sum() * (self.shares**2).sum()
        fitting = (self.shares @ self.design[self.forget] @ self.solver) ** 2
        self.variance_weights = (sampling / 2 + fitting) * inflation

        # Within strata, so that a class's bias can neither fake a slope nor inflate it.
        stratum = strata[self.holdout]
        totals = np.bincount(stratum, weights * expected[self.holdout])
        centred = expected[self.holdout] - totals[stratum] / np.bincount(stratum, weights)[stratum]
        self.slope_weights = weights * centred / (weights @ centred**2 + 1e-12)

    @property
    def parts(self) -> tuple[slice, slice]:
        return self.forget, self.holdout

    def residuals(self, signals: Floats) -> Floats:
        """In the references' units, so that rescaling the logits hides nothing."""
        slope = self.slope_weights @ signals[0, self.holdout]
        left = self.unexplained(self.blend @ signals[: len(self.blend)])
        return np.asarray(left / (slope if slope > 1e-6 else np.nan))

    def unexplained(self, scores: Floats) -> Floats:
        return np.asarray(scores - self.design @ (self.solver @ scores[self.holdout]))

    def lift(self, residuals: Floats) -> float:
        """The forget set's weighted mean residual."""
        return float(self.shares @ residuals[self.forget])

    def covariance(self, first: Floats, second: Floats) -> float:
        """Sampling noise is half the holdout's estimate and half the forget set's own, since one
        odd forgotten record can move a mean further than any in the holdout suggests."""
        centred = [r[self.forget] - self.lift(r) for r in (first, second)]
        within = (
            self.shares**2 @ (centred[0] * centred[1]) / max(1 - self.shares @ self.shares, 0.5)
        )
        return float(within / 2 + self.variance_weights @ (first * second)[self.holdout])


@dataclass(frozen=True)
class Influence:
    estimate: Estimate
    _contrast: _Contrast
    _old: Floats
    _new: Floats
    _layout: Layout
    _widening: float

    def spread(self, rng: np.random.Generator) -> SideTest:
        """Whether records stand out one by one, though over- and under-forgetting may cancel.

        A permutation test of the squared residuals within strata, on one record per group.
        Resampling the holdout would miss the tail.
        """
        contrast = self._contrast
        # Refitted on both sets, or the holdout's own fit would make its residuals the smaller.
        both, root = np.column_stack([self._old, self._new]), np.sqrt(contrast.weights)[:, None]
        fit = np.linalg.lstsq(contrast.design * root, both * root, rcond=1e-10)[0]
        squares = (both - contrast.design @ fit).T ** 2
        weighted = np.vstack([squares * contrast.weights, contrast.weights]).T
        single = np.sort(np.unique(self._layout.groups, return_index=True)[1])
        sums = np.zeros((1 + PERMUTATIONS, 3))
        for rows in by_group(single, self._layout.strata[single]).values():
            forgotten, terms = int(np.sum(rows < contrast.forget.stop)), weighted[rows]
            sums[0] += terms[:forgotten].sum(0)
            sums[1:] += _subset_sums(terms, forgotten, rng)
        means = sums[:, :2] / sums[:, 2:]
        old_excess, new_excess = means[0] - means[1:].mean(0)
        p_value = np.mean(means[:, 1] >= means[0, 1])
        return SideTest(float(p_value), float(new_excess), float(old_excess))

    def relearning(self, relearned: Floats) -> SideTest:
        """Whether influence returns, given the signals after more training without the records."""
        contrast = self._contrast
        change = contrast.residuals(relearned) - self._new
        effect, deviation = contrast.lift(change), np.sqrt(contrast.covariance(change, change))
        p_value = ndtr(-effect / (self._widening * deviation + 1e-300))
        return SideTest(float(p_value), effect, contrast.lift(self._old))


def _subset_sums(terms: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Of `PERMUTATIONS` random subsets: the first steps of as many shuffles, taken side by side."""
    count, sums = len(terms), np.zeros((PERMUTATIONS, terms.shape[1]))
    for part in np.array_split(sums, -(-count * PERMUTATIONS // MOST_INDICES)):
        order, draws = (
            np.tile(np.arange(count, dtype=np.int32), (len(part), 1)),
            np.arange(len(part)),
        )
        for at in range(size):
            picks = rng.integers(at, count, len(part))
            part += terms[order[draws, picks]]
            order[draws, picks] = order[:, at]
    return sums


def measure_influence(
    before: Floats,
    after: Floats,
    references: Floats,
    layout: Layout,
    blend: Floats,
    reference_mean: Floats | None = None,
) -> Influence | None:
    """From the models' signals. None where the before model shows no trace to remove.

    `reference_mean` is that of all the references, where only some of them are given.
    """
    contrast = _Contrast(
        references.mean(0) if reference_mean is None else reference_mean, layout, blend
    )
    old, new = contrast.residuals(before), contrast.residuals(after)
    parts = [(contrast.weights * np.nan_to_num(new))[part] for part in contrast.parts]
    widening = np.sqrt(design_effect(parts, [layout.groups[part] for part in contrast.parts]))
    z = Z * max(widening, _overdispersion(references, layout, blend))
    if not contrast.lift(old) > z * np.sqrt(contrast.covariance(old, old)):
        return None
    estimate = fieller(
        contrast.lift(new),
        contrast.lift(old),
        contrast.covariance(new, new),
        contrast.covariance(new, old),
        contrast.covariance(old, old),
        z,
    )
    return Influence(estimate, contrast, old, new, layout, widening)


def sharpest_blend(evidence: Evidence, strata: Rows) -> Floats:
    """The weights of the signals that best show the shadow forget sets: Fisher's discriminant."""
    plain = np.eye(len(evidence.references.signals[0]))[0]
    lifts, noise = 0 * plain, np.zeros((len(plain), len(plain)))
    for pair, rows, _ in evidence.examples_by_model():
        layout = Layout(len(pair.deleted), strata[rows], rows, evidence.components[rows])
        contrast = _Contrast(evidence.reference_mean(pair).signals[:, rows], layout, plain)
        left = [contrast.unexplained(signal[rows]) for signal in pair.before.signals]
        lifts += [contrast.lift(residuals) for residuals in left]
        noise += [[contrast.covariance(first, second) for second in left] for first in left]
    blend = np.linalg.pinv(noise + BLEND_RIDGE * noise[0, 0] * np.eye(len(plain))) @ lifts
    return np.asarray(blend if blend.any() and np.isfinite(blend).all() else plain)


def _overdispersion(references: Floats, layout: Layout, blend: Floats) -> float:
    """How far the references, which should score 0, stray beyond the variance that is assumed."""
    if len(references) < 2:
        return 1
    total, squares, variances = references.sum(0), 0.0, 0.0
    for signals in references:
        contrast = _Contrast((total - signals) / (len(references) - 1), layout, blend)
        residuals = contrast.residuals(signals)
        squares += contrast.lift(residuals) ** 2
        variances += contrast.covariance(residuals, residuals)
    # A few references give a noisy ratio, so it is drawn towards 1.
    trust = len(references) / (len(references) + PRIOR_REFERENCES)
    return float(np.sqrt(1 + trust * np.maximum(0, squares / variances - 1)))
