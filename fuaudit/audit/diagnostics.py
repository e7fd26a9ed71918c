"""The figures behind the controls. An attack that could not have worked proves nothing."""

from dataclasses import replace

import numpy as np

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.calibrated import CALIBRATED_BEFORE
from fuaudit.audit.attacks.evidence import Evidence
from fuaudit.audit.estimates import UNDEFINED, Diagnostics, HoldoutFit, Reading, Resemblance
from fuaudit.audit.intervals import Estimate, auc
from fuaudit.audit.predictions import Predictions
from fuaudit.audit.table import Sample, ScoreTable

TEMPERATURES = np.geomspace(1 / 8, 8, 25)


def diagnose(table: ScoreTable, evidence: Evidence, influence: Reading) -> Diagnostics:
    sample = table.sample
    if not table.context.knows_forget:
        return Diagnostics()
    forgotten, unseen = (
        len(np.unique(sample.groups[rows])) for rows in (sample.forget, sample.holdout)
    )
    if table.context.columns:
        # Its two sets are random halves of the same records, so they cannot differ otherwise.
        return Diagnostics((forgotten, unseen))
    return Diagnostics(
        (forgotten, unseen),
        sample.mismatch,
        (sample.model_free_auc, _null_auc(sample, evidence)),
        _holdout_fit(sample, evidence),
        _resemblance(sample, evidence) if table.context.imitates_before else None,
        influence.flag != "no_trace",
        table.is_cut_short,
    )


def _null_auc(sample: Sample, evidence: Evidence) -> Estimate:
    if not evidence.shadows:
        return UNDEFINED
    scores = CALIBRATED_BEFORE.run(replace(evidence, target=evidence.shadows[0]))
    return auc(*sample.split(scores))


def _holdout_fit(sample: Sample, evidence: Evidence) -> HoldoutFit:
    """An after model that trained on the holdout too treats the forgotten records just like it."""
    before, after, rows = evidence.target.before, evidence.target.after, sample.holdout

    def losses(model: Predictions) -> Floats:
        tempered = np.logaddexp(0, -np.outer(TEMPERATURES, model.margins[rows]))
        return np.asarray(tempered[tempered.mean(1).argmin()])

    shadows = {pair.references[0]: pair.before for pair in evidence.shadows}
    best = min(map(losses, [before, *shadows.values()]), key=np.mean)
    gain = best - losses(after)
    aucs = [
        auc(model.margins[sample.retained], model.margins[rows])
        if len(sample.retained)
        else UNDEFINED
        for model in (before, after)
    ]
    error = gain.std() / np.sqrt(len(gain))
    return HoldoutFit(float(gain.mean()), float(error), float(best.mean()), *aucs)


def _resemblance(sample: Sample, evidence: Evidence) -> list[Resemblance]:
    def compared(before: Floats, shadows: list[Floats]) -> Resemblance:
        means = np.array([utility.mean() for utility in shadows])
        variance = max(np.concatenate(shadows).var(), before.var())
        error = np.sqrt(2 * variance / len(before) + means.var())
        return Resemblance(float(before.mean()), float(means.mean()), float(error))

    if not (pairs := evidence.shadows):
        return []
    seen, unseen = sample.split(evidence.target.before.utility)
    return [
        compared(seen, [pair.before.utility[pair.deleted] for pair in pairs]),
        compared(unseen, [pair.before.utility[sample.holdout] for pair in pairs]),
    ]
