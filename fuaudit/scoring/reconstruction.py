"""How many forgotten records the two checkpoints alone give back."""

from fuaudit import progress
from fuaudit.audit.context import Context
from fuaudit.audit.table import Rebuilt
from fuaudit.models.protocols import Model
from fuaudit.reconstruction.layer import NotApplicable
from fuaudit.reconstruction.recovery import Target, recover
from fuaudit.reconstruction.scoring import in_single_rows, score
from fuaudit.reconstruction.update import between
from fuaudit.scoring.scorer import Scorer
from fuaudit.simulation.engine.engine import Network


def count_rebuilt(scorer: Scorer, before: Model, after: Model, context: Context) -> Rebuilt:
    if context.threat != "white-box":
        return Rebuilt(flag="outside_threat")
    if not context.knows_forget:
        return Rebuilt(flag="nothing_to_rebuild")
    if not (isinstance(before, Network) and isinstance(after, Network)):
        return Rebuilt(flag="no_network")
    architecture, x, forget = before.learner.architecture, scorer.sets.records.x, scorer.sets.forget
    old, new = map(architecture.plain_state, (before.weights, after.weights))
    target = Target(architecture.plain, old, x[scorer.public])
    update = between(architecture.plain, old, new, ascended=True)
    known = x[forget], x[scorer.rows[scorer.sample.holdout]]
    rebuilt = in_single_rows(target, update, *known)
    try:
        with progress.unheard():
            scored = score(recover(target, update, len(forget), scorer.seed), *known)
    except NotApplicable as cause:
        return Rebuilt(int(rebuilt.sum()), "probes_inapplicable", str(cause))
    return Rebuilt(int((rebuilt | scored.close | scored.isolated).sum()))
