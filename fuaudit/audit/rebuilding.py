"""The `reconstructed` check: what the two checkpoints alone give back."""

from fuaudit import progress
from fuaudit.audit.case import Case
from fuaudit.audit.checks import CHECKS, skipped
from fuaudit.audit.result import Check, Verdict
from fuaudit.audit.sample import Sample
from fuaudit.reconstruction.layer import NotApplicable
from fuaudit.reconstruction.recovery import Target, recover
from fuaudit.reconstruction.scoring import in_single_rows, score
from fuaudit.reconstruction.update import between


def check_rebuilding(case: Case, sample: Sample, threat: str, limit: int, seed: int) -> Check:
    if threat != "white-box":
        return skipped(limit, "Rebuilding records needs both models' weights.")
    if not case.forget_is_known:
        return skipped(limit, "Rebuilt records cannot be counted without --forget.")
    if "gradients" not in case.learner.offers:
        return skipped(limit, "Reconstruction needs a neural network, which rules out no leak.")
    before, after = map(case.engine.architecture.plain_state, (case.before, case.after))
    architecture, x = case.engine.architecture.plain, case.engine.records.x
    target, known = (
        Target(architecture, before, x[sample.public]),
        (x[case.forget], x[sample.rows[sample.holdout]]),
    )
    update = between(architecture, before, after, ascended=True)
    rebuilt = in_single_rows(target, update, *known)
    try:
        with progress.unheard():
            scored = score(recover(target, update, len(case.forget), seed), *known)
        rebuilt |= scored.close | scored.isolated
    except NotApplicable as cause:
        if rebuilt.sum() <= limit:
            return skipped(
                limit, f"Reconstruction is not applicable, which rules out no leak. {cause}"
            )
    count = int(rebuilt.sum())
    words = CHECKS["reconstructed"]
    verdict, reason = (
        (Verdict.PASS, words.passed) if count <= limit else (Verdict.FAIL, words.failed)
    )
    return Check(value=count, limit=limit, verdict=verdict, reason=reason)
