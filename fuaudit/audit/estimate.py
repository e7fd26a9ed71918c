"""An audit without the forgotten records: what shadow pairs leak, not what this one does."""

from dataclasses import replace

import numpy as np

from fuaudit.attacks import Lineup
from fuaudit.attacks.evidence import Attack, Evidence
from fuaudit.attacks.learning import likeness
from fuaudit.audit.checks import skipped
from fuaudit.audit.gate import FALSE_POSITIVE_RATE
from fuaudit.audit.intervals import auc, tpr
from fuaudit.audit.result import Check, Verdict
from fuaudit.seeds import generator
from fuaudit.settings import Limits

PAIRS = 3
REASON = "Only estimated, from shadow pairs that moved as far as this one. Give --forget."


def estimated_checks(evidence: Evidence, lineup: Lineup, limits: Limits) -> dict[str, Check]:
    nearest = np.argsort(-likeness(evidence, by_weights=True), kind="stable")[:PAIRS]

    def check(name: str, attack: Attack | None) -> Check:
        limit, estimates = getattr(limits, name), []
        if attack is None:
            return skipped(limit, "The attacker holds only the after model.")
        for pair in (evidence.shadows[at] for at in nearest):
            others = [other for other in evidence.shadows if other.before is not pair.before]
            rows = np.concatenate([pair.deleted, pair.unseen])
            own = replace(evidence, target=pair, suspects=rows, shadows=others or evidence.shadows)
            parts = np.split(attack.score(own), [len(pair.deleted)])
            rng = generator(evidence.seed, "checks")
            estimates.append(
                tpr(parts[0], parts[1], FALSE_POSITIVE_RATE, rng) if "tpr" in name else auc(*parts)
            )
        values, lows, highs = zip(*estimates, strict=True)
        figures = {"value": float(np.mean(values)), "low": min(lows), "high": max(highs)}
        return Check(**figures, limit=limit, verdict=Verdict.INCONCLUSIVE, reason=REASON)

    return {
        "influence": Check(limit=limits.influence, verdict=Verdict.INCONCLUSIVE, reason=REASON),
        "residual_auc": check("residual_auc", lineup.residual),
        "deletion_auc": check("deletion_auc", lineup.deletion),
        "deletion_tpr": check("deletion_tpr", lineup.deletion),
    }
