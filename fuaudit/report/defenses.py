"""The result of `defend`, as a table."""

from rich.console import Group
from rich.text import Text

from fuaudit.report.terminal import STYLES, bullets
from fuaudit.report.text import plain_table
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


def defense_rows(result: DefendResult) -> list[list[str]]:
    def row(trial: Trial, prefix: str = "") -> list[str]:
        values = [(trial.checks[name].value, form) for name, (_, form) in COLUMNS.items()]
        cells = ["-" if value is None else f"{value:{form}}" for value, form in values]
        return [prefix + name_of(trial), *cells, str(trial.verdict)]

    final = [own for own in (result.recommended, result.least_leaky) if own and own.checks]
    return [
        *(row(own) for own in result.trials if own.checks),
        *(row(own, "Again: ") for own in final),
    ]


def not_tried(result: DefendResult) -> list[str]:
    return [f"{name_of(own)} was not tried. {own.reason}" for own in result.trials if own.reason]


def render_defenses(result: DefendResult) -> Group:
    table = plain_table(*HEADINGS)
    for row in defense_rows(result):
        table.add_row(*(Text(own, STYLES.get(own, "")) for own in row))
    return Group(
        table,
        "",
        Text(f"{BASIS} The threat is {result.threat}.", "dim"),
        bullets(not_tried(result)),
        "",
        Text(result.summary, "bold"),
        bullets(result.next_steps),
    )
