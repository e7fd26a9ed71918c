"""The result of `defend`, as a table."""

from rich.console import Group
from rich.text import Text

from fuaudit.report.blocks import Table
from fuaudit.report.terminal import bullets, rich_table
from fuaudit.report.text import formatted
from fuaudit.studies.result import DefendResult, Trial

COLUMNS = {
    "influence": ("Influ-\nence", "z.2f"),
    "residual_auc": ("Resid-\nual AUC", ".2f"),
    "deletion_auc": ("Dele-\ntion AUC", ".2f"),
    "deletion_tpr": ("Found\nat 1%", ".0%"),
    "accuracy_drop": ("Accuracy\nlost", "z.1%"),
}
HEADINGS = ["Defense", *(heading for heading, _ in COLUMNS.values()), "Verdict"]
BASIS = (
    "The attacker knows each defense. The search used half of the records, and the confirmation "
    "the other half, with new shadows and new noise. Accuracy is lost from your before model."
)


def name_of(trial: Trial) -> str:
    return " + ".join(trial.defenses) or "none"


def defense_table(result: DefendResult) -> Table:
    def row(trial: Trial, prefix: str = "") -> list[str]:
        cells = [formatted(trial.checks[name].value, form) for name, (_, form) in COLUMNS.items()]
        return [prefix + name_of(trial), *cells, str(trial.verdict)]

    rows = [row(trial) for trial in result.trials if trial.checks]
    confirmations = result.recommended, result.least_leaky
    rows += [row(trial, "Again: ") for trial in confirmations if trial and trial.checks]
    return Table(HEADINGS, rows)


def not_tried(result: DefendResult) -> list[str]:
    skipped = (trial for trial in result.trials if trial.reason)
    return [f"{name_of(trial)} was not tried. {trial.reason}" for trial in skipped]


def render_defenses(result: DefendResult) -> Group:
    return Group(
        rich_table(defense_table(result)),
        "",
        Text(f"{BASIS} The threat is {result.threat}.", "dim"),
        bullets(not_tried(result)),
        "",
        Text(result.summary, "bold"),
        bullets(result.next_steps),
    )
