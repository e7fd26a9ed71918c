"""Blocks as GitHub's Markdown, without the charts."""

import re
from collections.abc import Sequence

from fuaudit.report.blocks import (
    SIGNS,
    Block,
    Bullets,
    Charts,
    Command,
    Finding,
    Heading,
    Table,
    Words,
    signed,
)
from fuaudit.report.text import printable

# Also what would start a list, a link, a mention, an emoji or a formula.
_ACTIVE = re.compile(
    r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=](?=\s)|(?<=\d)[.)](?=\s)(?<=^\d.)"
)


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
            return "\n".join(f"- {_text(item)}" for item in items)
        case Command(text):
            return f"<!-- -->\n\n    {printable(text)}"
        case Table(headings, rows):
            width = len(rows[0])
            return "\n".join(
                [_row(headings or [""] * width), "|---" * width + "|", *map(_row, rows)]
            )
    return ""


def to_markdown(blocks: Sequence[Block]) -> bytes:
    # A heading goes with its charts, if it has nothing else.
    bare = [
        at
        for at, (own, charts, after) in enumerate(zip(blocks, blocks[1:], blocks[2:], strict=False))
        if isinstance(own, Heading) and isinstance(charts, Charts) and isinstance(after, Heading)
    ]
    kept = (block for at, block in enumerate(blocks) if at not in bare)
    return ("\n\n".join(["<!-- fuaudit -->", *filter(None, map(_block, kept))]) + "\n").encode()
