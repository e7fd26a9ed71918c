"""Running attacks on the audited pair."""

from collections.abc import Sequence

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Floats
from fuaudit.attacks.evidence import Attack, Evidence
from fuaudit.audit.observations import Observer, Shadows


def run_attacks(
    observer: Observer, shadows: Shadows, attacks: Sequence[Attack]
) -> tuple[Evidence, dict[str, Floats], dict[str, Floats]]:
    """Each attack's scores by position in the sample, without and with any defense on outputs."""

    def run(attack: Attack, seen: Evidence) -> Floats:
        scores = np.full(len(seen.labels), np.nan)
        with progress.muted():
            scores[seen.suspects] = attack.score(seen)
        return scores

    with progress.stage("Running attacks", 1 + len(attacks)) as advance:
        evidence, direct = observer.evidence(shadows), {}
        for attack in attacks:
            advance(1)
            direct[attack.name] = run(attack, evidence)
        if not observer.case.output_defenses:
            return evidence, direct, direct
        served = observer.as_served(evidence, shadows)
        return (
            evidence,
            direct,
            direct | {own.name: run(own, served) for own in attacks if own.access == "black-box"},
        )
