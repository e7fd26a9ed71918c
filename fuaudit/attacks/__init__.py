"""One file per attack. An attack turns what the attacker holds into scores."""

from collections.abc import Sequence

from fuaudit.attacks.calibrated import CALIBRATED_AFTER, CALIBRATED_BEFORE, CALIBRATED_PAIR
from fuaudit.attacks.difference import BASELINES, DIFFERENCE_ATTACKS
from fuaudit.attacks.evidence import Attack
from fuaudit.errors import pick

BEHIND_CHECKS = [CALIBRATED_AFTER, CALIBRATED_PAIR, CALIBRATED_BEFORE]
ATTACKS = {a.name: a for a in [*BEHIND_CHECKS, *DIFFERENCE_ATTACKS, *BASELINES.values()]}
DEFAULT_ATTACKS = ["sorted-difference-tree"]


def choose_attacks(names: Sequence[str] | None) -> list[Attack]:
    """The attacks behind the checks always run, and so does the baseline of any that has one."""
    names = DEFAULT_ATTACKS if names is None else list(ATTACKS) if "all" in names else names
    chosen = BEHIND_CHECKS + [pick(ATTACKS, name.strip(), "attack") for name in names]
    chosen += [attack.baseline for attack in chosen if attack.baseline]
    return list({attack.name: attack for attack in chosen}.values())
