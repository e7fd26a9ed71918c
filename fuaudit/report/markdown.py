"""Blocks as GitHub's Markdown, without the charts."""

import re
from collections.abc import Sequence

from fuaudit.report.blocks import Block, Bullets, Charts, Command, Finding, Heading, Table, Words
from fuaudit.report.text import SIGNS, printable, signed

# Markdown's special characters, and what would start a list, link, mention, emoji or formula.
_ACTIVE = re.compile(
    r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=](?=\s)|(?<=\d)[.)](?=\s)(?<=^\d.)"
)
# The place for a backslash in a list item that would otherwise start a nested list or a rule.
_NESTING = re.compile(r"^(\d+(?=[.)](\s|$))|(?=\+$|[-\s]+$))")


def _text(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", printable(text))


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(_text(signed(cell)) for cell in cells)} |"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_text(text)}"
        case Words(text):
            return _text(text)
        case Finding(verdict, title, text, True):
            return f"> **{SIGNS[verdict]} {_text(title)}**\n>\n> {_text(text)}"
        case Finding(verdict, title, text):
            return f"**{_text(title)}** ({signed(verdict)}) {_text(text)}"
        case Bullets(items):
            return "\n".join("- " + _NESTING.sub(r"\1\\", _text(item)) for item in items)
        case Command(text):
            return f"<!-- -->\n\n    {printable(text)}"
        case Table(headings, rows):
            width = len(rows[0])
            head = [_row(headings or [""] * width), "|---" * width + "|"]
            return "\n".join([*head, *map(_row, rows)])
    return ""


def to_markdown(blocks: Sequence[Block]) -> bytes:
    # Charts are left out, and so is a heading that has only charts under it.
    kinds, only_charts = [*map(type, blocks)], [Heading, Charts, Heading]
    kept = (block for at, block in enumerate(blocks) if kinds[at : at + 3] != only_charts)
    return ("\n\n".join(["<!-- fuaudit -->", *filter(None, map(_block, kept))]) + "\n").encode()
