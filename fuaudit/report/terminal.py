"""An audit's result for the terminal, and the tables and lists that other results use."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import AuditResult, Check, Verdict
from fuaudit.errors import some
from fuaudit.report import blocks
from fuaudit.report.text import plain_table, printable

STYLES: dict[str, str] = {
    Verdict.PASS: "green",
    Verdict.FAIL: "bold red",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.SKIPPED: "dim",
}


def render_audit(result: AuditResult) -> Group:
    table = plain_table("Check", "Value", "95% interval", "Limit")
    table.add_column("Verdict", no_wrap=True)
    for name, check in result.checks.items():
        title = Text.assemble(CHECKS[name].title, (f" ({name})", "dim"))
        verdict = Text(check.verdict, STYLES[check.verdict])
        table.add_row(title, *check_figures(name, check), verdict)

    shadows = result.shadow_models.trained + result.shadow_models.cached
    basis = f"{compared(result)}; {shadows} shadow models; {result.threat} threat."
    skipped = dict.fromkeys(c.reason for c in result.checks.values() if c.verdict == "skipped")
    headline = Text(f"{result.verdict.upper()}. ", f"bold {STYLES[result.verdict]}")
    found = [*findings_of(result), *_candidates(result)]
    return Group(
        table,
        "",
        Group(bullets(found), "") if found else Group(),
        Text(" ".join(map(printable, [basis, *skipped, *result.assumptions])), "dim"),
        "",
        Text.assemble(headline, result.summary),
        "",
        Text("What to do next", "bold"),
        bullets(result.next_steps),
    )


def compared(result: AuditResult) -> str:
    forget, holdout = result.records["forget"], result.records["holdout"]
    if result.columns:
        names = some(result.columns)
        return f"{forget:,} records with their true {names} against {holdout:,} with false ones"
    if not forget:
        return "The forgotten records are not known"
    return f"{forget:,} forgotten records against {holdout:,} unseen ones"


def findings_of(result: AuditResult) -> list[str]:
    lines = []
    if (gain := result.pair_gain) and gain.value is not None:
        lines.append(f"The pair's AUC is {gain.value:+z.2f} over that of the before model alone.")
    if (rise := result.retained_exposure) and (rise.low or 0) > 0:
        lines.append(f"Retained records became more exposed, by {rise.value:.2f} in AUC.")
    guesses = {"client that left": result.departed_client, "deleted class": result.deleted_class}
    for what, guess in guesses.items():
        if guess:
            lines.append(f"With both models, the {what} ranks {guess.rank} of {guess.candidates}.")
    named = [record for record in result.exposed if record.row is not None]
    for record in named or result.exposed[:1]:
        who = "The most exposed record" if record.row is None else f"Row {record.row}"
        both = "" if record.deletion_p is None else f", {record.deletion_p:.2g} with both"
        lines.append(f"{who} has p = {record.residual_p:.2g} in the after model{both}.")
    return lines


def _candidates(result: AuditResult) -> list[str]:
    """Shown only in the terminal: a report must not name rows unless it was asked to."""
    if not (ranked := result.scores.get("candidate")):
        return []
    scores = ranked.residual if ranked.deletion is None else ranked.deletion
    rows = some(ranked.rows[(-scores).argsort()[:10]], 10)
    return [f"Candidates likeliest to have been deleted: rows {rows}."]


def rich_table(block: blocks.Table) -> Table:
    table = plain_table(*block.headings)
    for row in block.rows:
        table.add_row(*(Text(printable(text), STYLES.get(text, "")) for text in row))
    return table


def bullets(items: list[str]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for item in items:
        grid.add_row("-", printable(item))
    return grid


def check_figures(name: str, check: Check) -> tuple[str, str, str]:
    definition = CHECKS[name]
    form = ".2f" if definition.perfect is not None else ".1%"
    floor, ceiling = definition.allowed(check.limit)
    if definition.is_count:
        limit = f"{ceiling:g}"
    elif definition.perfect is None:
        limit = f"{100 * ceiling:g}%"
    else:
        limit = f"{round(floor, 6):g} to {ceiling:g}"
    if check.value is None:
        return "-", "-", limit
    if definition.is_count:
        return f"{check.value:g}", "-", limit
    return f"{check.value:z{form}}", f"{check.low:z{form}} to {check.high:z{form}}", limit
