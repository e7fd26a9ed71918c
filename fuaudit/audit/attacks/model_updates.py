"""The loss difference and the damped loss ratio of Jagielski et al. 2023, for a deletion."""

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.evidence import Attack, Evidence

DAMPING = 5e-4


def _difference(evidence: Evidence) -> Floats:
    return (evidence.target.after.losses - evidence.target.before.losses)[evidence.suspects]


def _ratio(evidence: Evidence) -> Floats:
    before, after = evidence.target.before.losses, evidence.target.after.losses
    return ((after + DAMPING) / (before + DAMPING))[evidence.suspects]


LOSS_DIFFERENCE = Attack("loss-difference", "deletion", "The rise in loss", _difference, needs=())
LOSS_RATIO = Attack("loss-ratio", "deletion", "The damped ratio of the losses", _ratio, needs=())
