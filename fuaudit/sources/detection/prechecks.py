"""Faults that would make a leaking model look private, found before any training."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from fuaudit.arrays import Floats, Rows
from fuaudit.audit.intervals import auc
from fuaudit.data.records import Records
from fuaudit.errors import Problems
from fuaudit.sources.detection.sets import Sets
from fuaudit.sources.detection.trials import Trial, Trials

CHANCE_AUC = 0.55
MOST_SHARED = 0.1


def _ranking(trial: Trial) -> float:
    """The mean AUC of each class against the rest. Unlike accuracy, no class's bias moves it."""
    scores = log_softmax(np.nan_to_num(trial.logits.astype(np.float64)), axis=1)
    classes, counts = np.unique(trial.labels, return_counts=True)
    if len(classes) == 1:
        return 1
    areas = [auc(scores[trial.labels == c, c], scores[trial.labels != c, c]).value for c in classes]
    return float(np.average(areas, weights=counts))


def near_chance(trial: Trial, before: str, data: str) -> str | None:
    guesses = trial.logits.argmax(1)
    accuracy = np.mean(guesses == trial.labels)
    shares = np.bincount(trial.labels, minlength=trial.logits.shape[1]) / len(guesses)
    by_luck = shares[guesses].mean()
    predicts = accuracy - by_luck > 0.05 * (1 - by_luck) or accuracy >= shares.max() - 0.02
    if shares.max() == 1 or (predicts and _ranking(trial) >= CHANCE_AUC):
        return None
    hint = " If it has BatchNorm, save its statistics too."
    return (
        f"{before}: is {accuracy:.0%} accurate on {data}, which is near chance. The records are "
        "not prepared or labelled as in training: check --normalize, --transform and --classes."
    ) + hint * ("GroupNorm" in trial.architecture.name)


def labels_out_of_order(trial: Trial, data: str) -> str | None:
    count = trial.logits.shape[1]
    confusion = np.zeros((count, count))
    np.add.at(confusion, (trial.labels, trial.logits.argmax(1)), 1)
    # Tests shares and counts, so that a model that merely favours one class is not flagged.
    label, output = linear_sum_assignment(confusion / (confusion.sum(1, keepdims=True) + 10), True)
    matched, kept = confusion[label, output], confusion.diagonal()
    moved = (label != output) & (matched > 2 * kept + 10) & (matched > confusion.sum(1) / 2)
    if moved.sum() < 2:
        return None
    return reorder(data, [trial.classes[at] for at in np.argsort(output)])


def reorder(data: str, order: list[str]) -> str:
    return (
        f"{data}: the labels are in another order than the model's outputs. If the model is "
        f"right, give --classes {shlex.quote(','.join(order))}."
    )


def better_normalised(
    trials: Trials, chosen: Trial, other: Trial, option: str, data: str
) -> str | None:
    shares = np.bincount(chosen.labels) / len(chosen.labels)
    prior_loss = -np.log(shares[chosen.labels]).mean()
    loss, other_loss = chosen.losses.mean(), other.losses.mean()
    clear = loss - other_loss > 0.1 * min(loss, prior_loss - other_loss)
    if not (clear and other_loss < prior_loss and trials.lead(other, chosen) > 4):
        return None
    if not 1 - _ranking(other) < 0.9 * (1 - _ranking(chosen)):
        # Shifted inputs can merely make up for a model's bias towards one class.
        return None
    return (
        f"{data}: the model fits these records far better with --normalize {option} (loss "
        f"{other_loss:.2f}, not {loss:.2f}). Give the values that training used, or your "
        "--transform."
    )


def swapped(before: Floats, after: Floats, forgotten: int, names: tuple[str, str]) -> str | None:
    """Each model's margins: on `forgotten` records first, then on unseen records like them."""

    def edge(scores: Floats) -> float:
        value, low, high = auc(scores[:forgotten], scores[forgotten:])
        return 4 * (value - 0.5) / (high - low)

    ranks = [pd.Series(margins).rank().to_numpy() for margins in (before, after)]
    if edge(before) < 1.5 and edge(after) > 2 and edge(ranks[1] - ranks[0]) > 4:
        return (
            f"{names[0]} and {names[1]}: look swapped, as only the second knows the forgotten "
            "records. Name the checkpoint from before the deletion first."
        )
    return None


def without_shared(sets: Sets, records: Records, problems: Problems) -> tuple[Sets, list[str]]:
    """Refuses sets that overlap heavily. A few shared records are dropped from one of the sets."""
    prints, rows, notes = records.fingerprints, dict(sets.rows), []
    for role, other in _pairs(sets):
        ours, theirs = pd.Series(prints[rows[role]]), pd.Series(prints[rows[other]])
        shared = ours.isin(theirs)
        if not shared.any():
            continue
        # Where few distinct records exist, copies are the data's nature, and dropping would bias.
        natural = theirs.duplicated(keep=False).mean()
        files = f"{sets.names[role]} and {sets.names[other]}"
        if shared.mean() > min(0.99, natural + MOST_SHARED) and shared.sum() > 2:
            problems.add(
                f"{files}: share {shared.sum():,} records, and the {role} and {other} sets must "
                f"not overlap. Remove them from the {other if role == 'forget' else role} set."
            )
        elif natural < MOST_SHARED and (role, other) != ("forget", "retain"):
            loser, keep = (other, ~theirs.isin(ours)) if role == "forget" else (role, ~shared)
            rows[loser] = rows[loser][keep.to_numpy()]
            notes.append(f"{np.sum(~keep):,} records shared by {files} left the {loser} set.")
    return replace(sets, rows=rows), notes


def _pairs(sets: Sets) -> Iterator[tuple[str, str]]:
    pairs = [("forget", "shadow"), ("forget", "holdout")]
    pairs += [("forget", "retain")] if sets.suspects_are == "forget" else []
    pairs += [("shadow", "retain"), ("holdout", "retain"), ("holdout", "shadow")]
    return (pair for pair in pairs if all(len(sets.rows[role]) for role in pair))


def is_whole_class(before: Floats, after: Floats, labels: Rows, classes: Rows) -> bool:
    """Without the retained records: whether the after model has stopped predicting `classes`."""
    rows = np.isin(labels, classes)
    if len(classes) > before.shape[1] - 2 or not rows.any():
        return False
    old, new = (np.mean(logits.argmax(1)[rows] == labels[rows]) for logits in (before, after))
    return bool(new < 0.1 * old)
