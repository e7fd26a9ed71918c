"""One file per attack. An attack turns what the attacker holds into scores."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from fuaudit import progress
from fuaudit.arrays import Floats
from fuaudit.audit.attacks.calibrated import CALIBRATED_AFTER, CALIBRATED_BEFORE, CALIBRATED_PAIR
from fuaudit.audit.attacks.columns import VALUE_FIT, VALUE_FIT_PAIR
from fuaudit.audit.attacks.difference import BASELINES, DIFFERENCE_ATTACKS
from fuaudit.audit.attacks.evidence import Attack, Evidence, Need
from fuaudit.audit.attacks.label_only import LABEL_ONLY
from fuaudit.audit.attacks.lira import LIRA_OFFLINE, LIRA_ONLINE, U_LIRA
from fuaudit.audit.attacks.model_updates import LOSS_DIFFERENCE, LOSS_RATIO
from fuaudit.audit.attacks.nasr import NASR_ACTIVE, NASR_PASSIVE
from fuaudit.audit.attacks.quantile import QUANTILE, QUANTILE_PAIR, quantile_of
from fuaudit.audit.attacks.retained import RETAINED_BY_OUTPUTS, RETAINED_BY_WEIGHTS
from fuaudit.audit.attacks.rmia import RMIA
from fuaudit.audit.attacks.shokri import SHOKRI
from fuaudit.audit.attacks.thresholds import ENTROPY, LOSS
from fuaudit.audit.attacks.white_box import COMBINED_PAIR, GRADIENT_ALIGNMENT, MOVED_ROWS, ROW_SPACE
from fuaudit.audit.predictions import References
from fuaudit.audit.table import Lineup, ScoreTable, Signal
from fuaudit.errors import InputError, pick

_ALL = [CALIBRATED_AFTER, LOSS, ENTROPY, SHOKRI, LIRA_OFFLINE, LIRA_ONLINE, U_LIRA, RMIA, QUANTILE]
_ALL += [COMBINED_PAIR, CALIBRATED_PAIR, GRADIENT_ALIGNMENT, ROW_SPACE, LOSS_DIFFERENCE, LOSS_RATIO]
_ALL += [LABEL_ONLY, MOVED_ROWS, QUANTILE_PAIR, *DIFFERENCE_ATTACKS, CALIBRATED_BEFORE]
_ALL += [*BASELINES.values(), RETAINED_BY_WEIGHTS, RETAINED_BY_OUTPUTS, NASR_PASSIVE, NASR_ACTIVE]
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
    "logits": "needs a classifier",
    "gradients": "needs a neural network",
    "record weights": "needs a recommender",
}


def needs_of(lineup: Lineup) -> set[Need]:
    return {need for name in lineup.attacks for need in ATTACKS[name].needs}


def signals_of(lineup: Lineup) -> list[Signal]:
    return [*dict.fromkeys(signal for name in lineup.attacks for signal in ATTACKS[name].signals)]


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
    run = [*dict.fromkeys(attack.name for attack in chosen if attack)]
    not_asked = [name for name in ATTACKS if name not in (*run, *not_run)]
    return Lineup(run, residual.name, deletion.name if deletion else None, not_run, not_asked)


Scores = dict[str, Floats]
"""By attack, and by position in the sample."""


class Attacked(NamedTuple):
    evidence: Evidence
    evidence_in_threat: Evidence
    scores: Scores
    """Under the threat. Whoever holds the weights is not held back by a defense on outputs."""
    served: Scores
    """With each black-box attack under that defense."""


def run_attacks(table: ScoreTable, names: Sequence[str]) -> Attacked:
    known = ATTACKS | {attack.name: attack for attack in (VALUE_FIT, VALUE_FIT_PAIR)}
    with progress.stage("Running attacks", len(names)) as advance:
        evidence, direct = evidence_of(table), {}
        for name in names:
            direct[name] = known[name].run(evidence)
            advance(1)
        if not (defense := table.context.output_defense):
            return Attacked(evidence, evidence, direct, direct)
        defended = replace(
            evidence,
            target=evidence.target.served(defense),
            shadows=[pair.served(defense) for pair in evidence.shadows],
            references=table.shadows.references[defense]
            if evidence.shadows
            else evidence.references,
        )
        black_box = (known[name] for name in names if known[name].access == "black-box")
        served = direct | {attack.name: attack.run(defended) for attack in black_box}
    if table.context.threat == "black-box":
        return Attacked(evidence, defended, served, served)
    return Attacked(evidence, evidence, direct, served)


def evidence_of(table: ScoreTable) -> Evidence:
    sample, shadows = table.sample, table.shadows
    references = shadows.references.get("", References([]))
    if not len(references) and len(known := sample.attacker_unseen):
        # Without shadows, the one reference is the median margin for such an input.
        margins = table.target.before.margins
        median = quantile_of(margins, sample.components, sample.labels, known, 0.5)
        references = References([median[None]])
    return Evidence(
        sample.labels,
        sample.components,
        sample.suspects,
        sample.attacker_retained,
        table.target,
        shadows.pairs,
        references,
        shadows.online,
        table.context.seed,
    )
