"""What `train`, `unlearn`, `list` and `inspect` print."""

import shlex
from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fuaudit.erasure.purge import PurgeResult
from fuaudit.erasure.result import UnlearnResult
from fuaudit.errors import some
from fuaudit.report.terminal import bullets, render_audit
from fuaudit.report.text import plain_table, printable
from fuaudit.runs.training import TrainResult
from fuaudit.simulation.families import FAMILIES
from fuaudit.studies.catalog import AttackEntry, Catalog, DefenseEntry, Entry, UnlearnerEntry
from fuaudit.studies.inspection import InspectResult
from fuaudit.studies.result import OneByOneResult

MOST_TENSORS = 24


def render_training(result: TrainResult) -> str:
    return printable(
        f"Trained {result.model} on {result.records['train']:,} records of {result.data}, with "
        f"{result.clients} clients and {result.rounds} round{'s' * (result.rounds > 1)}. Test "
        f"{result.measure}: {result.test_accuracy:.1%}. Wrote {result.before}."
        + (f" {result.privacy.statement}" if result.privacy else "")
    )


def render_unlearning(result: UnlearnResult) -> Group:
    lines: list[RenderableType] = [render_training(result.trained)] if result.trained else []
    gone = (
        f"the columns {some(result.columns)}"
        if result.columns
        else f"{result.forgotten:,} record{'s' * (result.forgotten != 1)}"
    )
    lines.append(
        printable(
            f"Removed {' and '.join(result.request)} ({gone}) with "
            f"{' and '.join([result.method, *result.defenses])} in {result.seconds:.1f} s. "
            + (
                f"Wrote {result.after}."
                if result.after
                else "Nothing was written, so any after model that is there is an older one."
            )
        )
    )
    lines += [result.privacy.statement] if result.privacy else []
    if result.is_recorded:
        lines.append("Only recorded rounds are undone, not any training that came before them.")
    if result.is_experiment:
        held = f" It holds {result.brought_back:,} records that the run has deleted."
        lines.append(
            "This is an experiment, so later requests will not keep it."
            + f"{held} Do not release it." * bool(result.brought_back)
        )
    if result.never_trained:
        lines.append(f"{result.never_trained:,} more listed rows were never trained on.")
    table = plain_table(result.measure.capitalize(), "Forgotten", "Retained", "Unseen")
    for name, accuracies in result.accuracy.items():
        table.add_row(name, *("-" if value is None else f"{value:.1%}" for _, value in accuracies))
    if not result.attempts:
        return Group(*lines, "", table, "") if result.accuracy else Group(*lines, "")
    verdicts = some(attempt.verdict for attempt in result.attempts)
    return Group(
        *lines,
        "",
        table,
        "",
        f"The client's own audits: {verdicts}. The last one:",
        render_audit(result.attempts[-1]),
        "",
    )


def next_steps(result: UnlearnResult) -> list[str]:
    def command(*words: object) -> str:
        return "  " + printable(shlex.join(["fuaudit", *map(str, words)]))

    if not result.after:
        return []
    folder = result.folder
    place = ["--dir", folder] * (folder != Path())
    beside = place * (result.before.parent != folder)
    beside += ["--forget", "THEIR_RECORDS", "--shadow", "OTHER_RECORDS"] * result.is_recorded
    lines = [
        "A server has more data. For its audit:"
        if result.attempts
        else f"The {result.measure} does not show whether it worked. To find out:"
    ]
    lines += [
        command("attack", result.before, after, *beside)
        for after in (result.after, result.upload)
        if after
    ]
    if result.upload and result.holders > 1:
        lines.append(
            f"That upload joins {result.holders} clients' edits. Apart, they would tell a "
            f"server more."
        )
    if result.history_remains:
        lines.append("The run's history still encodes the forgotten records. After the audit:")
        lines.append(command("purge", *place))
    return lines


def render_purge(result: PurgeResult) -> Group:
    lines: list[RenderableType] = [
        f"Deleted {result.files:,} files of history, uploads and unfinished work "
        f"({result.bytes / 1e6:,.1f} MB), and all {result.cache_entries:,} entries of the cache."
    ]
    if result.removed:
        lines += ["", Text("Also removed", "bold"), bullets(result.removed)]
    remaining = [f"{remnant.path}: {remnant.holds}" for remnant in result.remaining]
    remaining.append("Any backups, lists of ids, scores and rebuilt records that you saved.")
    return Group(*lines, "", Text("What remains, and what it holds", "bold"), bullets(remaining))


def render_one_by_one(result: OneByOneResult) -> Group:
    table = plain_table("Attack", "Both models", "Before alone", "DegCount", "DegRate")
    table.columns[0].overflow = "fold"
    for attack in sorted(result.attacks, key=lambda attack: -(attack.pair_auc.value or 0)):
        areas = (
            f"{a.value:.2f} ({a.low:.2f}-{a.high:.2f})"
            for a in (attack.pair_auc, attack.single_auc)
        )
        table.add_row(attack.name, *areas, f"{attack.deg_count:.2f}", f"{attack.deg_rate:z.2f}")
    basis = (
        f"AUCs for {result.model} on {result.train_size:,} records of {result.data}, over "
        f"{result.pairs:,} deletions of one record. 0.5 is a guess."
    )
    return Group(printable(basis), "", table)


def _setting(value: object) -> str:
    return (
        "FILE"
        if value is None
        else f"{value:.3g}"
        if isinstance(value, float)
        else str(value).lower()
    )


def _details(entry: Entry) -> str:
    if isinstance(entry, UnlearnerEntry):
        settings = ", ".join(f"{key}={_setting(value)}" for key, value in entry.settings.items())
        return (
            f". Run by: {entry.actor}. Needs: {', '.join(entry.needs)}"
            + f", and --scheme {entry.scheme}" * bool(entry.scheme)
            + f", and --model {entry.family}" * (entry.family in FAMILIES)
            + f". Removes: {', '.join(entry.scopes)}. Settings: {settings or 'none'}"
        )
    if isinstance(entry, DefenseEntry):
        return f". Use: {entry.command} --defense {entry.usage}"
    return " (default)" * (isinstance(entry, AttackEntry) and entry.default)


def render_catalog(catalog: Catalog) -> Group:
    parts: list[RenderableType] = []
    for kind, entries in catalog:
        grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        for entry in entries:
            grid.add_row(entry.name, entry.summary + _details(entry))
        heading = Text(kind.replace("datasets", "data sets").capitalize(), "bold")
        parts += [heading, grid if entries else "  none", ""]
    return Group(*parts[:-1])


def render_checkpoint(result: InspectResult) -> Group:
    table = Table("Tensor", "Shape", "Type", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for tensor in result.tensors[:MOST_TENSORS]:
        shape = " x ".join(map(str, tensor.shape)) or "scalar"
        table.add_row(printable(tensor.name), shape, tensor.dtype)
    if len(result.tensors) > MOST_TENSORS:
        table.add_row(f"{len(result.tensors) - MOST_TENSORS} more: see --json")
    kinds = dict.fromkeys(name.partition(" with ")[0].rstrip(",") for name in result.architectures)
    implied = " or ".join(kinds) or "not known. Give an audit your class, as --model file.py:Name"
    if len(result.architectures) > len(kinds):
        implied += ". An audit settles the rest, such as the activation, from the data"
    lines = [
        f"{result.name} ({result.form}): {result.values:,} {result.precision} values.",
        f"Architecture: {implied}.",
        *result.notes,
    ]
    if result.non_finite:
        lines.append(f"NaN or infinite weights in {some(result.non_finite)}.")
    lines += [f"WARNING, a sign of trap weights. {sign}" for sign in result.trap_signs]
    lines.append(
        "Send no update on this model: it may give your records away."
        if result.trap_signs
        else "It shows no known pattern of trap weights, which does not prove it safe."
    )
    if result.exposure:
        lines.append(f"From one gradient on your data: {result.exposure.summary}")
    return Group(*map(printable, lines), f"SHA-256: {result.sha256}", "", table)
