"""The report as Markdown that fits a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from graphopt.report.blocks import Block, Entry, Heading, Line, Table
from graphopt.report.model import Explanation, Report
from graphopt.report.wording import printable, subject

MAX_CHARACTERS = 60_000  # GitHub takes 65,536 in a comment.

# Besides markup: what would mention a user, link an issue or a site, or start a formula.
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;", "#": "\\#&#8203;"}


def render_markdown(report: Report, blocks: Sequence[Block]) -> str:
    title = f"### graphopt {report.command} {_text(subject(report))}".rstrip()
    lines, length = [title], 0
    # The verdict closes a terminal report, but opens a comment.
    ordered = [*blocks[-1:], *blocks[:-1]] if blocks and isinstance(blocks[-1], Line) else blocks
    for line in (line for block in ordered for line in ("", *_block(block))):
        length += len(line) + 1
        if length > MAX_CHARACTERS:
            lines += ("", "The rest is left out; the JSON and HTML reports have it all.")
            break
        lines.append(line)
    return "\n".join(lines) + "\n"


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Heading):
        yield f"#### {_text(block.text)}"
    elif isinstance(block, Line):
        yield f"**{_text(block.text)}**" if block.tone in ("error", "good") else _text(block.text)
    elif isinstance(block, Entry):
        yield f"- **{_text(block.label)}** {_text(block.text)}"
        yield from (f"  - {_text(line)}" for line in block.details)
    elif isinstance(block, Table):
        yield from _table(block)
    else:
        yield from _tree(block, 0)


def _table(table: Table) -> Iterator[str]:
    header = table.header or [""] * max(map(len, table.rows), default=0)
    used = [
        index for index, title in enumerate(header) if title or any(r[index] for r in table.rows)
    ]
    yield _row([_text(header[index]) for index in used])
    yield _row(["--:" if index in table.numeric else "---" for index in used])
    yield from (_row([_text(row[index]) for index in used]) for row in table.rows)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _tree(node: Explanation, depth: int) -> Iterator[str]:
    yield f"{'  ' * depth}- {_text(node.text)}"
    for child in node.children:
        yield from _tree(child, depth + 1)


def _text(text: str) -> str:
    escaped = _ACTIVE.sub(lambda m: _ENTITIES.get(m[0], f"\\{m[0]}"), printable(text).strip())
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)  # It would start a numbered list.
