"""The results of `compare` and `verifi`, as tables."""

from collections.abc import Callable

import pandas as pd
from rich.console import Group, RenderableType
from rich.text import Text

from fuaudit.audit.result import Check, Figure, Verdict
from fuaudit.report.terminal import STYLES, bullets
from fuaudit.report.text import cell, plain_table, printable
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
    own = _figures(method).get(name)
    if own is None or own.value is None:
        return "-"
    if name not in WITH_MARGIN or own.low is None or own.high is None:
        return form(own.value)
    if name == "influence":
        # Its interval is often lopsided.
        return f"{form(own.value)} ({own.low:z.1f} to {own.high:z.1f})"
    if abs(own.high + own.low - 2 * own.value) > 0.2 * (own.high - own.low):
        # It ends at a bound, which a margin would cross.
        return f"{form(own.value)} ({form(own.low).rstrip('%')} to {form(own.high).rstrip('%')})"
    return f"{form(own.value)} ±{form((own.high - own.low) / 2).rstrip('%')}"


def comparison_tables(result: CompareResult) -> dict[str, list[list[str]]]:
    """By title, the headings and then a row for each method."""
    tables = {}
    for title, columns in {"Leakage": LEAKAGE, "Accuracy": ACCURACY, "Cost": COST}.items():
        has_verdict = columns is LEAKAGE
        rows = [
            [
                own.name,
                *(_shown(own, *column[1:]) for column in columns),
                *[str(own.verdict)] * has_verdict,
            ]
            for own in result.methods
            if (own.checks if has_verdict else own.figures)
        ]
        if rows:
            tables[title] = [
                [title, *(own[0] for own in columns), *["Verdict"] * has_verdict],
                *rows,
            ]
    return tables


def render_comparison(result: CompareResult) -> Group:
    parts: list[RenderableType] = []
    for headings, *rows in comparison_tables(result).values():
        shown = plain_table(*headings)
        for name, *cells in rows:
            shown.add_row(printable(name), *(Text(own, STYLES.get(own, "")) for own in cells))
        parts += [shown, ""]
    parts += [bullets(notes), ""] if (notes := not_done(result)) else []
    return Group(*parts, Text(printable(basis(result)), "dim"))


def not_done(result: CompareResult) -> list[str]:
    """Also why any influence is not settled, since methods are chosen by that."""
    notes = [f"{own.name} {own.status}. {own.reason}" for own in result.methods if own.reason]
    unsettled: dict[str, list[str]] = {}
    for own in result.methods:
        if (check := own.checks.get("influence")) and check.verdict == Verdict.INCONCLUSIVE:
            unsettled.setdefault(check.reason, []).append(own.name)
    return notes + [
        f"{', '.join(names)}: influence is inconclusive. {why}" for why, names in unsettled.items()
    ]


def basis(result: CompareResult) -> str:
    return (
        f"{result.forgotten:,} records of {result.data} removed from {result.model}; "
        f"{result.threat} threat. Seeds: {len(result.seeds)}. Figures are their means, with a 95% "
        "interval, and a verdict is their worst. Passes count training over the retained records. "
        "A method converges within 1 point of the retrained model's accuracy."
    )


def comparison_table(result: CompareResult) -> pd.DataFrame:
    rows = []
    for own in result.methods:
        row: dict[str, object] = {
            "method": cell(own.name),
            "status": own.status,
            "verdict": own.verdict,
        }
        for name, figure in _figures(own).items():
            row |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
        rows.append(row)
    return pd.DataFrame(rows).assign(reason=[cell(own.reason or "") for own in result.methods])


def marker_rows(result: VerifiResult) -> list[list[str]]:
    """The headings come first."""
    later = f"{len(result.unlearned) - 1} rounds later"
    readings = {
        "Marked": result.marked,
        f"After {printable(result.method)}": result.unlearned[0],
        later: result.unlearned[-1],
        f"Just left, {later}": result.left_alone[-1],
        "Retrained": result.retrained,
    }
    return [
        [
            f"On {result.markers:,} {result.marker} markers",
            "Accuracy",
            "Loss",
            "Variance",
            "Mark left",
        ]
    ] + [
        [
            name,
            PERCENT(own.accuracy),
            TWO_PLACES(own.loss),
            TWO_PLACES(own.loss_variance),
            f"{own.strength:z.0%}",
        ]
        for name, own in readings.items()
    ]


def render_verification(result: VerifiResult) -> Group:
    headings, *rows = marker_rows(result)
    shown = plain_table(*headings)
    for row in rows:
        shown.add_row(*row)
    accuracies = ", ".join(f"{own:.1%} {name}" for name, own in result.test_accuracy.items())
    return Group(
        shown,
        "",
        f"Accuracy on unseen records: {accuracies}.",
        Text.assemble((f"{result.finding.upper()}. ", "bold"), result.reason),
        MARK_CAVEAT,
    )
