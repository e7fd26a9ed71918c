"""Blocks as one HTML file that needs nothing else."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from fuaudit.report.blocks import Block, Chart
from fuaudit.report.charts import picture
from fuaudit.report.text import COLOURS, SIGNS, TINTS, printable, signed


def _embedded(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(picture(chart.draw(), '.svg')).decode()}"


def to_html(blocks: Sequence[Block]) -> bytes:
    source = Path(__file__).with_name("report.html.j2").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, finalize=printable)
    page: str = template.render(
        blocks=blocks, colours=COLOURS, tints=TINTS, signs=SIGNS, signed=signed, embedded=_embedded
    )
    return page.encode()
