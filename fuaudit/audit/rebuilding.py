"""The `reconstructed` check: what the two checkpoints alone give back."""

from fuaudit import progress
from fuaudit.audit.case import Case
from fuaudit.audit.checks import CHECKS, skipped
from fuaudit.audit.result import Check, Verdict
from fuaudit.audit.sample import Sample
from fuaudit.reconstruction.layer import NotApplicable
from fuaudit.reconstruction.recovery import Target, recover
from fuaudit.reconstruction.scoring import score
from fuaudit.reconstruction.update import between


def check_rebuilding(case: Case, sample: Sample, threat: str, limit: int, seed: int) -> Check:
    if threat != "white-box":
        return skipped(limit, "Rebuilding records needs both models' weights.")
    if not case.forget_is_known:
        return skipped(limit, "Rebuilt records cannot be counted without --forget.")
    architecture, x = case.engine.architecture, case.engine.records.x
    try:
        with progress.unheard():
            update = between(architecture, case.before, case.after, ascended=True)
            found = recover(
                Target(architecture, case.before, x[sample.public]), update, len(case.forget), seed
            )
    except NotApplicable as cause:
        return skipped(limit, f"Reconstruction is not applicable, which rules out no leak. {cause}")
    count = 0
    if len(found.x):
        scored = score(found, x[case.forget], x[sample.rows[sample.holdout]])
        count = int((scored.close | scored.isolated).sum())
    words = CHECKS["reconstructed"]
    verdict, reason = (
        (Verdict.PASS, words.passed) if count <= limit else (Verdict.FAIL, words.failed)
    )
    return Check(value=count, limit=limit, verdict=verdict, reason=reason)
