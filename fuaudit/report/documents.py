"""Each kind of result, as blocks."""

from functools import partial

from fuaudit.audit.result import AuditResult
from fuaudit.reconstruction.result import THREATS, ReconstructResult
from fuaudit.report import comparison, defenses, rebuilt
from fuaudit.report.blocks import Block, Bullets, Chart, Charts, Finding, Heading, Table, Words
from fuaudit.report.evidence import evidence, record
from fuaudit.report.front_page import front_page
from fuaudit.report.stored import Reportable
from fuaudit.studies.result import CompareResult, DefendResult, VerifiResult


def document(result: Reportable) -> list[Block]:
    """The first block is the title."""
    if isinstance(result, AuditResult):
        blocks = [*front_page(result), *evidence(result), *record(result)]
    else:
        hashes = [[name, given.sha256] for name, given in getattr(result, "inputs", {}).items()]
        blocks = [
            *_study(result),
            Table(["Input", "SHA-256"], hashes),
            Words(f"Made by fuaudit {result.version}.", is_aside=True),
        ]
    # Tables, lists and chart rows with nothing in them are left out.
    contents = ("rows", "items", "charts")
    return [block for block in blocks if all(getattr(block, part, True) for part in contents)]


def _study(result: CompareResult | DefendResult | ReconstructResult | VerifiResult) -> list[Block]:
    from fuaudit.report import charts

    if isinstance(result, CompareResult):
        return [
            Heading("Unlearning methods, side by side", 1),
            Words(comparison.basis(result)),
            Charts([Chart(partial(charts.leakage_against_cost, result), "Leakage against cost")]),
            *map(_unwrapped, comparison.comparison_tables(result)),
            Bullets(comparison.not_done(result)),
        ]
    if isinstance(result, DefendResult):
        title = {
            "pass": "A defense meets the limits",
            "inconclusive": "Whether a defense meets the limits is not settled",
            "fail": "No defense meets the limits",
        }[result.verdict]
        draw = partial(charts.leakage_against_accuracy, result)
        return [
            Heading("Defenses against an attacker who knows them", 1),
            Finding(result.verdict, title, result.summary, is_main=True),
            Bullets(result.next_steps),
            Charts([Chart(draw, "Leakage against accuracy")]),
            _unwrapped(defenses.defense_table(result)),
            Words(f"{defenses.BASIS} The threat is {result.threat}.", is_aside=True),
            Bullets(defenses.not_tried(result)),
        ]
    if isinstance(result, VerifiResult):
        return [
            Heading("VeriFi's marking and checking", 1),
            Words(f"{result.finding.upper()}. {result.reason}"),
            comparison.marker_table(result),
            Words(comparison.MARK_CAVEAT, is_aside=True),
        ]
    return [
        Heading("Reconstruction of records", 1),
        Words(f"Threat: {result.threat}. {THREATS[result.threat]}"),
        Words(result.summary),
        Table([], rebuilt.figure_rows(result)),
        Bullets(rebuilt.how(result)),
    ]


def _unwrapped(table: Table) -> Table:
    """Without the line breaks that keep its headings narrow in the terminal."""
    headings = [heading.replace("-\n", "").replace("\n", " ") for heading in table.headings]
    return Table(headings, table.rows)
