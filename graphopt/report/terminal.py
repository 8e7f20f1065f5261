"""The report at a terminal, or as the same text in a pipe."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TextIO, TypeAlias

from graphopt.report.model import Explanation
from graphopt.report.outline import Block, Entry, Heading, Line, Table
from graphopt.report.wording import printable

Row: TypeAlias = tuple[int, list[tuple[str, str]]]
"""An indent, and pieces of text with their tones."""

_STYLES = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "bold cyan",
    "good": "bold green",
    "faint": "dim",
    "heading": "bold",
    "": "",
}
_MAX_COLUMN_WIDTH = 60  # One long name shouldn't push all other rows off the screen.


def render_text(blocks: Sequence[Block]) -> str:
    lines = (" " * indent + "".join(text for text, _ in spans) for indent, spans in _rows(blocks))
    return "".join(f"{line.rstrip()}\n" for line in lines)


def show(blocks: Sequence[Block], stream: TextIO) -> None:
    if not stream.isatty():
        stream.write(render_text(blocks))  # Scripts don't pay for importing rich.
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, highlight=False)
    for indent, spans in _rows(blocks):
        text = Text.assemble(*((piece, _STYLES[tone]) for piece, tone in spans))
        text.rstrip()
        hanging = min(indent, console.width // 4)
        lines = text.wrap(console, max(console.width - hanging - 2, 10))
        for number, line in enumerate(lines):
            line.rstrip()
            console.print(Text(" " * (hanging + 2 * bool(number))) + line, soft_wrap=True)


def _rows(blocks: Sequence[Block]) -> Iterator[Row]:
    indent = 0
    for number, block in enumerate(blocks):
        last = number == len(blocks) - 1 and isinstance(block, Line) and block.tone != "faint"
        if number and (isinstance(block, Heading) or last):
            yield 0, []
        if isinstance(block, Heading):
            indent = 2
            yield 0, [(printable(block.text), "heading")]
        elif isinstance(block, Line):
            yield 0 if last else indent, [(printable(block.text), block.tone)]
        elif isinstance(block, Entry):
            yield indent, [(printable(block.label), block.tone), (f" {printable(block.text)}", "")]
            yield from ((indent + 2, [(printable(line), "")]) for line in block.details)
        elif isinstance(block, Table):
            yield from ((indent, [span]) for span in _table(block))
        else:
            yield from _tree(block, "", "")


def _table(table: Table) -> Iterator[tuple[str, str]]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows) if row]
    columns = zip(*rows, strict=True)
    widths = [min(max(map(len, column)), _MAX_COLUMN_WIDTH) for column in columns]
    for number, row in enumerate(rows):
        cells = (
            cell.rjust(width) if index in table.numeric else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
            if width
        )
        yield "  ".join(cells), "faint" if table.header and not number else ""


def _tree(node: Explanation, branch: str, trunk: str) -> Iterator[Row]:
    yield 0, [(branch, "faint"), (printable(node.text), "" if branch else "heading")]
    for number, child in enumerate(node.children, start=1):
        last = number == len(node.children)
        yield from _tree(
            child, trunk + ("`- " if last else "|- "), trunk + ("   " if last else "|  ")
        )
