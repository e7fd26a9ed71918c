"""The framework of Wang, Li and Li (2024): the departing client unlearns with its own data,
defends the result, audits it against its own held-back records, and adjusts until it passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Rows
from fuaudit.audit.audit import audit
from fuaudit.audit.case import Case
from fuaudit.audit.result import AuditResult, Verdict
from fuaudit.models.state import State
from fuaudit.seeds import derive, generator, new_secret
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.released import defended
from fuaudit.simulation.defenses.updates import ClipNoise
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.engine.task import Program, at_once
from fuaudit.simulation.federated.fedavg import Federation, Scheme
from fuaudit.simulation.federated.history import Listener
from fuaudit.simulation.unlearners.base import Uploaded
from fuaudit.simulation.unlearners.deletion import Deletion, Tally
from fuaudit.simulation.unlearners.redistill import Redistill
from fuaudit.studies.costs import Outcome, carry_out

ATTEMPTS = 3
"""Each is another chance of passing by luck, so they are few."""
SHADOWS = 10
PANEL_SHARE = 0.25
FIRST_NOISE = 0.3


@dataclass(frozen=True)
class LocalGate:
    """What the client's own audit is held to."""

    options: AuditOptions
    limits: Limits
    group: str | None


@dataclass(frozen=True)
class Attempt:
    method: Uploaded
    defenses: list[Defense]
    outcome: Outcome
    audit: AuditResult


@dataclass(frozen=True)
class _Stretched(Scheme):
    """Blends make the most of a client's few records, so its shadows are fair references."""

    def train(
        self, learner: Learner, federation: Federation, history: Listener | None = None
    ) -> Program[State]:
        engine = learner.network
        return at_once(Redistill().pupil(engine, federation.rows, federation.seed))


def own_case(case: Case, holder: int, clients: Rows, seed: int) -> Case:
    """The case as one client knows it. `clients` says whose each record is."""
    spare = generator(seed, "local").permutation(case.shadow[clients[case.shadow] == holder])
    stand_ins, panel = np.split(spare, [int((1 - PANEL_SHARE) * len(spare))])
    whole = case.federation
    recipe = replace(whole.recipe, epochs=whole.rounds * whole.recipe.epochs)
    rows = np.concatenate([whole.clients[holder], stand_ins])
    return replace(
        case,
        holdout=case.holdout[clients[case.holdout] == holder],
        shadow=panel,
        stand_ins=stand_ins,
        federation=Federation(
            {holder: rows}, recipe, 1, seed, spare={holder: spare}, scheme=_Stretched()
        ),
        exact_references=False,
        history=None,
        knows_clients=False,
        is_local=True,
        assumptions=["This audit had one client's records alone, so a server's may find more."],
    )


def verify_locally(
    case: Case, deletion: Deletion, method: Uploaded, defenses: Sequence[Defense], gate: LocalGate
) -> list[Attempt]:
    """Only the last attempt can have passed."""
    attempts: list[Attempt] = []
    defenses = list(defenses)
    chosen = gate.options.model_dump(include={"threat", "cache", "workers"})
    options = AuditOptions(shadows=SHADOWS, attacks=[], **chosen)
    while len(attempts) < ATTEMPTS:
        seed = derive(deletion.seed, "attempt", len(attempts))
        with (
            progress.stage(f"Attempt {len(attempts) + 1}: unlearning and auditing locally", 1),
            progress.unheard(),
        ):
            own = replace(deletion, seed=seed, tally=Tally())
            outcome = carry_out(defended(method, defenses, new_secret()), own)
            tried = replace(
                case,
                after=outcome.after,
                unlearners=[defended(method, defenses)],
                defenses=defenses,
            )
            result = audit(tried, options.under({"seed": seed}), gate.limits, {})
        attempts.append(Attempt(method, defenses, outcome, result))
        if not (change := _adjusted(method, defenses, result)):
            break
        method, defenses = change
    return attempts


def _adjusted(
    method: Uploaded, defenses: list[Defense], result: AuditResult
) -> tuple[Uploaded, list[Defense]] | None:
    """None after a pass, and where it is the audit that falls short."""
    if result.verdict == Verdict.PASS or not all(own.holds for own in result.controls.values()):
        return None
    unmet = {
        name for name, own in result.checks.items() if own.verdict.severity > Verdict.PASS.severity
    }
    if unmet & {"influence", "residual_auc"} and (result.checks["influence"].value or 0) > 0:
        return method.harder(2), defenses
    if unmet & {"influence", "residual_auc", "accuracy_drop"}:
        return method.harder(0.6), defenses
    noise = max((own.sigma for own in defenses if isinstance(own, ClipNoise)), default=0)
    others = [own for own in defenses if not isinstance(own, ClipNoise)]
    return method, [*others, ClipNoise(sigma=max(FIRST_NOISE, 2 * noise))]
