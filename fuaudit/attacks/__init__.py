"""One file per attack. An attack turns what the attacker holds into scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fuaudit.attacks.calibrated import CALIBRATED_AFTER, CALIBRATED_BEFORE, CALIBRATED_PAIR
from fuaudit.attacks.difference import BASELINES, DIFFERENCE_ATTACKS
from fuaudit.attacks.evidence import Attack, Need, Probe
from fuaudit.attacks.label_only import LABEL_ONLY
from fuaudit.attacks.lira import LIRA_OFFLINE, LIRA_ONLINE, U_LIRA
from fuaudit.attacks.model_updates import LOSS_DIFFERENCE, LOSS_RATIO
from fuaudit.attacks.moved_rows import MOVED_ROWS
from fuaudit.attacks.nasr import NASR_ACTIVE, NASR_PASSIVE
from fuaudit.attacks.quantile import QUANTILE, QUANTILE_PAIR
from fuaudit.attacks.retained import RETAINED_BY_OUTPUTS, RETAINED_BY_WEIGHTS
from fuaudit.attacks.rmia import RMIA
from fuaudit.attacks.shokri import SHOKRI
from fuaudit.attacks.thresholds import ENTROPY, LOSS
from fuaudit.attacks.white_box import COMBINED_PAIR, GRADIENT_ALIGNMENT, ROW_SPACE
from fuaudit.errors import InputError, pick

_ALL = [CALIBRATED_AFTER, LOSS, ENTROPY, SHOKRI, LIRA_OFFLINE, LIRA_ONLINE, U_LIRA, RMIA, QUANTILE]
_ALL += [COMBINED_PAIR, CALIBRATED_PAIR, GRADIENT_ALIGNMENT, ROW_SPACE, LOSS_DIFFERENCE, LOSS_RATIO]
_ALL += [
    LABEL_ONLY,
    MOVED_ROWS,
    QUANTILE_PAIR,
    *DIFFERENCE_ATTACKS,
    CALIBRATED_BEFORE,
    *BASELINES.values(),
]
_ALL += [RETAINED_BY_WEIGHTS, RETAINED_BY_OUTPUTS, NASR_PASSIVE, NASR_ACTIVE]
ATTACKS = {attack.name: attack for attack in _ALL}
DEFAULT_ATTACKS = ["loss", "lira-offline", "rmia", "loss-ratio", "sorted-difference-tree"]
DEFAULT_ATTACKS += ["retained-weights", "retained-outputs"]
LACKING: dict[Need, str] = {
    "shadows": "needs shadows",
    "online": "needs 8 or more shadows, and no defense on outputs",
    "online-unlearned": "needs 8 or more shadows, and no defense on outputs",
    "retained": "needs the retained records",
    "history": "needs a run's history of updates",
    "server": "needs the retained records",
    "posteriors": "needs a classifier",
    "gradients": "needs a neural network",
    "own rows": "needs a recommender",
}


@dataclass(frozen=True)
class Lineup:
    attacks: list[Attack]
    residual: Attack
    deletion: Attack | None
    """These two give the scores behind the checks."""
    not_run: dict[str, str]

    @property
    def needs(self) -> set[Need]:
        return {need for attack in self.attacks for need in attack.needs}

    @property
    def probes(self) -> list[Probe]:
        return [*dict.fromkeys(probe for attack in self.attacks for probe in attack.probes)]


def choose_attacks(
    names: Sequence[str] | None, threat: str, have: Collection[Need], by_labels: bool = False
) -> Lineup:
    """The attacks behind the checks always run, and so does the baseline of any that has one."""

    def obstacle(attack: Attack) -> str | None:
        if threat == "after-only" and attack.question != "residual":
            return "is outside the after-only threat"
        if threat == "black-box" and attack.access == "white-box":
            return "is outside the black-box threat"
        return next((LACKING[need] for need in attack.needs if need not in have), None)

    def first(*attacks: Attack) -> Attack | None:
        return next((attack for attack in attacks if not obstacle(attack)), None)

    is_explicit = names is not None and "all" not in names
    names = DEFAULT_ATTACKS if names is None else list(ATTACKS) if "all" in names else names
    asked = [pick(ATTACKS, name.strip(), "attack") for name in names]
    not_run = {attack.name: reason for attack in asked if (reason := obstacle(attack))}
    if not_run and is_explicit:
        raise InputError(
            *(f"--attacks: {name} {why}. Leave it out." for name, why in not_run.items())
        )
    residual = first(CALIBRATED_AFTER) or QUANTILE
    deletion = first(COMBINED_PAIR, MOVED_ROWS, CALIBRATED_PAIR, QUANTILE_PAIR)
    chosen = [
        residual,
        deletion,
        first(CALIBRATED_PAIR),
        first(CALIBRATED_BEFORE),
        *map(first, asked),
        LABEL_ONLY if by_labels else None,
    ]
    chosen += [attack.baseline for attack in chosen if attack]
    attacks = {attack.name: attack for attack in chosen if attack}
    return Lineup(list(attacks.values()), residual, deletion, not_run)
