"""Blocks as a PDF, by ReportLab, in the typeface that matplotlib brings."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import matplotlib
from reportlab import platypus
from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

from fuaudit.report.blocks import Block, Bullets, Charts, Command, Finding, Heading, Table, Words
from fuaudit.report.charts import picture
from fuaudit.report.text import COLOURS, SIGNS, TINTS, printable, signed

MARGIN, DOTS_PER_INCH = 50, 200
WIDTH = A4[0] - 2 * MARGIN - 12
PLAIN, BOLD, MONO = "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono"
INK, GREY, RULE = "#1c2128", "#4b535d", "#d8dee4"
CELL = 7.6


def _words(
    text: str, size: float = 9, font: str = PLAIN, colour: str = INK, **style: Any
) -> platypus.Paragraph:
    """A character that the font lacks is written as its escape code, so that it is not lost."""
    known = pdfmetrics.getFont(font).face.charToGlyph  # type: ignore[attr-defined]
    shown = "".join(c if ord(c) in known else ascii(c)[1:-1] for c in printable(text))
    style |= {"fontName": font, "fontSize": size, "leading": 1.35 * size, "bulletFontName": PLAIN}
    paragraph_style = ParagraphStyle("", textColor=HexColor(colour), **style)
    return platypus.Paragraph(escape(shown), paragraph_style)


def _finding(block: Finding) -> platypus.Flowable:
    colour = COLOURS[block.verdict]
    style: list[Any] = [
        ("LINEBEFORE", (0, 0), (0, -1), 3.5, colour),
        ("SPAN", (0, 1), (1, 1)),
        ("LEFTPADDING", (0, 0), (0, -1), 10),
    ]
    if block.is_main:
        title = _words(f"{SIGNS[block.verdict]} {block.title}", 11.5, BOLD, colour)
        rows = [[title, ""], [_words(block.text, 10), ""]]
        style += [("SPAN", (0, 0), (1, 0)), ("BACKGROUND", (0, 0), (-1, -1), TINTS[block.verdict])]
        style += [("TOPPADDING", (0, 0), (-1, 0), 9), ("BOTTOMPADDING", (0, 1), (-1, 1), 9)]
    else:
        verdict = _words(signed(block.verdict), 9, BOLD, colour, alignment=2)
        rows = [[_words(block.title, 9.5, BOLD), verdict], [_words(block.text), ""]]
    return platypus.Table(rows, [WIDTH - 100, 100], style=style, spaceBefore=11)


def _table(block: Table) -> platypus.Flowable:
    def cell(text: str) -> platypus.Paragraph:
        return _words(signed(text), CELL, BOLD if text in SIGNS else PLAIN, COLOURS.get(text, INK))

    rows = [[_words(heading, CELL, BOLD) for heading in block.headings]] * bool(block.headings)
    rows += [[cell(text) for text in row] for row in block.rows]
    # Narrow columns get all that they need, and the wide ones share the rest.
    needs = [
        10 + max(pdfmetrics.stringWidth(signed(text), BOLD, CELL) for text in column)
        for column in zip(*block.rows, *[block.headings] * bool(block.headings), strict=True)
    ]
    cap = max(
        (WIDTH - sum(sorted(needs)[:kept])) / (len(needs) - kept) for kept in range(len(needs))
    )
    widths = [min(need, cap) for need in needs]
    if block.headings:
        widths = [width + (WIDTH - sum(widths)) / len(widths) for width in widths]
    else:
        widths = [min(widths[0], 200), WIDTH - min(widths[0], 200)]
    style: list[Any] = [
        ("LINEBELOW", (0, 0), (-1, -1), 0.4, RULE),
        ("VALIGN", (0, 0), (-1, -1), "TOP"),
        ("LEFTPADDING", (0, 0), (-1, -1), 0),
    ]
    repeated = int(bool(block.headings))
    return platypus.Table(
        rows, widths, style=style, repeatRows=repeated, splitInRow=1, spaceBefore=4, spaceAfter=6
    )


def _charts(block: Charts) -> platypus.Flowable:
    across, images = min(2, len(block.charts)), []
    for chart in block.charts:
        figure = chart.draw()
        figure.set_dpi(DOTS_PER_INCH)
        wide, high = figure.get_size_inches()
        width = min(WIDTH / across, 72 * wide)
        png = io.BytesIO(picture(figure, ".png"))
        images.append(platypus.Image(png, width, width * high / wide))
    rows = [[*images[at : at + across], ""][:across] for at in range(0, len(images), across)]
    style: list[Any] = [("LEFTPADDING", (0, 0), (-1, -1), 0)]
    return platypus.Table(rows, [WIDTH / across] * across, style=style)


def _flowables(block: Block) -> list[platypus.Flowable]:
    match block:
        case Heading(text, 2):
            return [platypus.PageBreak(), _words(text, 14, BOLD, spaceAfter=6)]
        case Heading(text, level):
            size = 15 if level == 1 else 10.5
            return [_words(text, size, BOLD, spaceBefore=13, spaceAfter=4, keepWithNext=1)]
        case Words(text, is_aside):
            size, colour = (8, GREY) if is_aside else (9, INK)
            return [_words(text, size, colour=colour, spaceAfter=4)]
        case Bullets(items):
            return [_words(item, leftIndent=11, spaceAfter=2.5, bulletText="•") for item in items]
        case Command(text):
            box: Any = {"backColor": TINTS["skipped"], "borderPadding": 4}
            return [_words(text, 8, MONO, spaceBefore=5, spaceAfter=8, **box)]
        case Finding():
            return [_finding(block)]
        case Table():
            return [_table(block)]
    return [_charts(block)]


def to_pdf(blocks: Sequence[Block]) -> bytes:
    for name in (PLAIN, BOLD, MONO):
        path = Path(matplotlib.get_data_path(), "fonts/ttf", f"{name}.ttf")
        pdfmetrics.registerFont(TTFont(name, str(path)))
    buffer, title = io.BytesIO(), getattr(blocks[0], "text", "")

    def footer(canvas: Any, page: Any) -> None:
        canvas.setFont(PLAIN, 7)
        canvas.setFillColor(GREY)
        canvas.drawCentredString(A4[0] / 2, MARGIN / 2, f"{title} · page {page.page}")

    sides: Any = {f"{side}Margin": MARGIN for side in ("left", "right", "top", "bottom")}
    metadata: Any = {"title": title, "author": "", "creator": "fuaudit", "lang": "en"}
    pages = platypus.SimpleDocTemplate(buffer, pagesize=A4, invariant=1, **metadata, **sides)
    pages.build([flowable for block in blocks for flowable in _flowables(block)], footer, footer)
    return buffer.getvalue()
