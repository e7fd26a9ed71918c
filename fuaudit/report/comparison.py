"""The results of `compare` and `verifi`, as tables."""

from collections.abc import Callable, Iterator

import pandas as pd
from rich.console import Group, RenderableType
from rich.text import Text

from fuaudit.audit.result import Check, Figure, Verdict
from fuaudit.report.blocks import Table
from fuaudit.report.terminal import bullets, rich_table
from fuaudit.report.text import cell, printable
from fuaudit.studies.result import CompareResult, MethodResult, VerifiResult

Column = tuple[str, str, Callable[[float], str]]
PERCENT, TWO_PLACES = "{:.1%}".format, "{:z.2f}".format


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}" if size >= 1e7 else f"{size / 1e6:.1f}"


LEAKAGE: list[Column] = [
    ("Influence", "influence", TWO_PLACES),
    ("Residual\nAUC", "residual_auc", TWO_PLACES),
    ("Deletion\nAUC", "deletion_auc", TWO_PLACES),
    ("Found\nat 1%", "deletion_tpr", "{:.0%}".format),
]
ACCURACY: list[Column] = [
    ("Forgotten", "forget_accuracy", PERCENT),
    ("Retained", "retain_accuracy", PERCENT),
    ("Unseen", "test_accuracy", PERCENT),
    ("Agrees with\nretrained", "agreement", PERCENT),
    ("Distance\nfrom it", "distance", "{:.3f}".format),
]
COST: list[Column] = [
    ("Seconds", "seconds", TWO_PLACES),
    ("Speed-up", "speed_up", "{:.1f}x".format),
    ("Passes", "passes", "{:.1f}".format),
    ("Peak\nMB", "peak_bytes", _megabytes),
    ("Sent\nMB", "bytes_sent", _megabytes),
    ("Rounds to\nconverge", "rounds_to_converge", "{:.0f}".format),
]
MARK_CAVEAT = "A mark can go while the client's real records stay. To test those, use attack."
WITH_MARGIN = {"influence", "deletion_auc", "test_accuracy", "seconds"}


def _figures(method: MethodResult) -> dict[str, Check | Figure]:
    return {**method.checks, **method.figures}


def _shown(method: MethodResult, name: str, form: Callable[[float], str]) -> str:
    figure = _figures(method).get(name)
    if figure is None or figure.value is None:
        return "-"
    if name not in WITH_MARGIN or figure.low is None or figure.high is None:
        return form(figure.value)
    if name == "influence":
        # Its interval is often lopsided.
        return f"{form(figure.value)} ({figure.low:z.1f} to {figure.high:z.1f})"
    value, low, high = figure.value, figure.low, figure.high
    if abs(high + low - 2 * value) > 0.2 * (high - low):
        # The interval was cut off at a bound, which a symmetric margin would cross.
        return f"{form(value)} ({form(low).rstrip('%')} to {form(high).rstrip('%')})"
    return f"{form(value)} ±{form((high - low) / 2).rstrip('%')}"


def comparison_tables(result: CompareResult) -> Iterator[Table]:
    """Leakage, accuracy and cost, each with a row for every method that has such figures."""
    for title, columns in {"Leakage": LEAKAGE, "Accuracy": ACCURACY, "Cost": COST}.items():
        has_verdict, rows = columns is LEAKAGE, []
        for method in result.methods:
            if method.checks if has_verdict else method.figures:
                cells = [_shown(method, name, form) for _, name, form in columns]
                rows.append([method.name, *cells, *[str(method.verdict)] * has_verdict])
        if rows:
            headings = [heading for heading, _, _ in columns]
            yield Table([title, *headings, *["Verdict"] * has_verdict], rows)


def render_comparison(result: CompareResult) -> Group:
    parts: list[RenderableType] = []
    for table in comparison_tables(result):
        parts += [rich_table(table), ""]
    parts += [bullets(notes), ""] if (notes := not_done(result)) else []
    return Group(*parts, Text(printable(basis(result)), "dim"))


def not_done(result: CompareResult) -> list[str]:
    """Why methods were skipped or failed, and why any influence check was inconclusive."""
    notes = []
    unsettled: dict[str, list[str]] = {}
    for method in result.methods:
        if method.reason:
            notes.append(f"{method.name} {method.status}. {method.reason}")
        if (check := method.checks.get("influence")) and check.verdict == Verdict.INCONCLUSIVE:
            unsettled.setdefault(check.reason, []).append(method.name)
    for why, names in unsettled.items():
        notes.append(f"{', '.join(names)}: influence is inconclusive. {why}")
    return notes


def basis(result: CompareResult) -> str:
    return (
        f"{result.forgotten:,} records of {result.data} removed from {result.model}; "
        f"{result.threat} threat. Seeds: {len(result.seeds)}. Figures are their means, with a 95% "
        "interval, and a verdict is their worst. Passes count training over the retained records. "
        "A method converges within 1 point of the retrained model's accuracy."
    )


def comparison_table(result: CompareResult) -> pd.DataFrame:
    rows = []
    for method in result.methods:
        row: dict[str, object] = {"method": cell(method.name)}
        row |= {"status": method.status, "verdict": method.verdict}
        for name, figure in _figures(method).items():
            row |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
        rows.append(row)
    reasons = [cell(method.reason or "") for method in result.methods]
    return pd.DataFrame(rows).assign(reason=reasons)


def marker_table(result: VerifiResult) -> Table:
    later = f"{len(result.unlearned) - 1} rounds later"
    readings = {
        "Marked": result.marked,
        f"After {result.method}": result.unlearned[0],
        later: result.unlearned[-1],
        f"Just left, {later}": result.left_alone[-1],
        "Retrained": result.retrained,
    }
    rows = []
    for name, reading in readings.items():
        losses = TWO_PLACES(reading.loss), TWO_PLACES(reading.loss_variance)
        rows.append([name, PERCENT(reading.accuracy), *losses, f"{reading.strength:z.0%}"])
    title = f"On {result.markers:,} {result.marker} markers"
    return Table([title, "Accuracy", "Loss", "Variance", "Mark left"], rows)


def render_verification(result: VerifiResult) -> Group:
    accuracies = ", ".join(f"{share:.1%} {name}" for name, share in result.test_accuracy.items())
    return Group(
        rich_table(marker_table(result)),
        "",
        f"Accuracy on unseen records: {accuracies}.",
        Text.assemble((f"{result.finding.upper()}. ", "bold"), result.reason),
        MARK_CAVEAT,
    )
