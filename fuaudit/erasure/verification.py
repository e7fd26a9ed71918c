"""The framework of Wang, Li and Li (2024): the departing client unlearns with its own data,
defends the result, audits it against its own held-back records, and adjusts until it passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fuaudit import progress
from fuaudit.arguments import Arguments
from fuaudit.audit.result import AuditResult, Verdict
from fuaudit.scoring.case import Case
from fuaudit.seeds import derive, new_secret
from fuaudit.settings import AuditOptions
from fuaudit.simulation.costs import Outcome, carry_out
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.defenses.updates import ClipNoise
from fuaudit.simulation.unlearners.base import Uploaded
from fuaudit.simulation.unlearners.deletion import Deletion, Tally
from fuaudit.sources.tables import audit_case

ATTEMPTS = 3
"""Each is another chance of passing by luck, so they are few."""
SHADOWS = 10
FIRST_NOISE = 0.3


@dataclass(frozen=True)
class Attempt:
    method: Uploaded
    defenses: list[Defense]
    outcome: Outcome
    audit: AuditResult


def verify_locally(
    case: Case,
    deletion: Deletion,
    method: Uploaded,
    defenses: Sequence[Defense],
    arguments: Arguments,
) -> list[Attempt]:
    """Only the last attempt can have passed."""
    attempts: list[Attempt] = []
    defenses = list(defenses)
    chosen = arguments.settings.audit.model_dump(include={"threat", "cache", "workers"})
    options = AuditOptions().under({"shadows": SHADOWS, "attacks": []} | chosen)
    while len(attempts) < ATTEMPTS:
        seed = derive(deletion.seed, "attempt", len(attempts))
        with (
            progress.stage(f"Attempt {len(attempts) + 1}: unlearning and auditing locally", 1),
            progress.unheard(),
        ):
            fresh = replace(deletion, seed=seed, tally=Tally())
            outcome = carry_out(defended(method, defenses, new_secret()), fresh)
            after, imitated = deletion.learner.model(outcome.after), defended(method, defenses)
            tried = replace(case, after=after, methods=[imitated], defenses=defenses)
            result = audit_case(tried, options.under({"seed": seed}), arguments.audit_limits())
        attempts.append(Attempt(method, defenses, outcome, result))
        if not (change := _adjusted(method, defenses, result)):
            break
        method, defenses = change
    return attempts


def _adjusted(
    method: Uploaded, defenses: list[Defense], result: AuditResult
) -> tuple[Uploaded, list[Defense]] | None:
    """None after a pass, and where it is the audit that falls short."""
    if result.verdict == Verdict.PASS or not all(c.holds for c in result.controls.values()):
        return None
    unmet = {
        name for name, c in result.checks.items() if c.verdict.severity > Verdict.PASS.severity
    }
    if unmet & {"influence", "residual_auc"} and (result.checks["influence"].value or 0) > 0:
        return method.harder(2), defenses
    if unmet & {"influence", "residual_auc", "accuracy_drop"}:
        return method.harder(0.6), defenses
    noise = max((d.sigma for d in defenses if isinstance(d, ClipNoise)), default=0)
    others = [d for d in defenses if not isinstance(d, ClipNoise)]
    return method, [*others, ClipNoise(sigma=max(FIRST_NOISE, 2 * noise))]
