"""How many shadows an audit trains, where the user does not say.

It looks at the usual number, and for a costly model at half of it first. That early look must
clear each limit by three standard errors (Haybittle and Peto), so it adds almost nothing to the
chance of a wrong verdict. Going on to twice the number depends on the attacks' growth alone, and
never on the verdict, so an inconclusive audit gets no second try at a pass.
"""

from fuaudit import progress
from fuaudit.audit.attacking import run_attacks
from fuaudit.audit.checks import CHECKS
from fuaudit.audit.intervals import Z, auc_gain
from fuaudit.audit.lots import plan_lots
from fuaudit.audit.observations import Observer
from fuaudit.audit.preparation import Prepared
from fuaudit.audit.result import AuditResult, Check, Verdict
from fuaudit.models.state import size_in_bytes

EARLY_Z = 3
# In AUC, from the last doubling. The next would add about half as much.
GROWTH = 0.02
# In bytes of weights times records passed. For less, a look costs more than it can save.
COSTLY = 4e12
FEWEST_TO_HALVE = 4


def looks(observer: Observer, usual: int) -> list[int]:
    learner, case = observer.case.learner, observer.case
    if not case.forget_is_known or len(case.deleted_classes) or "online" in observer.lineup.needs:
        return [usual]
    work = sum(lot.work for lot in plan_lots(observer, usual))
    is_costly = learner.at_once(1, 1) == 1 or work * size_in_bytes(case.before) > COSTLY
    return [usual // 2] * is_costly + [usual, 2 * usual]


def is_settled(result: AuditResult) -> bool:
    return all(_is_clear(name, check) for name, check in result.checks.items())


def _is_clear(name: str, check: Check) -> bool:
    if check.verdict == Verdict.INCONCLUSIVE:
        return False
    if check.value is None or check.low is None or check.high is None:
        return True
    floor, ceiling = CHECKS[name].allowed(check.limit)
    low, high = (check.value + (end - check.value) * EARLY_Z / Z for end in (check.low, check.high))
    if check.verdict == Verdict.PASS:
        return floor <= low and high <= ceiling
    return low > ceiling or high < floor


def still_grows(prepared: Prepared, result: AuditResult) -> bool:
    """Whether an attack behind the checks is clearly stronger than with half of the shadows."""
    observer, count = prepared.observer, len(prepared.shadows.references[""])
    if count < FEWEST_TO_HALVE:
        return True
    lineup, fewer = observer.lineup, prepared.shadows.first(count // 2)
    behind = {"residual": lineup.residual, "deletion": lineup.deletion}
    attacks = {question: attack for question, attack in behind.items() if attack}
    with progress.unheard():
        _, direct, served = run_attacks(observer, fewer, [*attacks.values()])
    earlier = served if prepared.options.threat == "black-box" else direct
    for question, attack in attacks.items():
        forget, holdout = (getattr(own, question) for own in result.scores.values())
        gain = auc_gain((forget, holdout), observer.sample.split(earlier[attack.name]))
        if gain.value > GROWTH and gain.low > 0:
            return True
    return False
