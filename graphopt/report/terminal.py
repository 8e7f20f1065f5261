"""The report at a terminal, or as the same text in a pipe."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from graphopt.report.blocks import Block, Entry, Heading, Line, Table
from graphopt.report.model import Explanation
from graphopt.report.wording import printable


class Row(NamedTuple):
    """`spans` are pieces of text with their tones. `hanging` leads the lines that wrapping adds."""

    lead: str
    spans: Sequence[tuple[str, str]]
    hanging: str = ""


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
    lines = (lead + "".join(text for text, _ in spans) for lead, spans, _ in _rows(blocks))
    return "".join(f"{line.rstrip()}\n" for line in lines)


def show(blocks: Sequence[Block], stream: TextIO) -> None:
    if not stream.isatty():
        stream.write(render_text(blocks))  # Scripts don't pay for importing rich.
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, highlight=False)
    for lead, spans, hanging in _rows(blocks):
        text = Text.assemble(*((piece, _STYLES[tone]) for piece, tone in spans))
        text.rstrip()
        if len(hanging) > console.width // 2:
            hanging = "    "
        if len(lead) > console.width // 2:
            lead, text = "", Text(lead) + text
        first, *others = text.wrap(console, max(console.width - len(lead), 10))
        # Later lines have another width, so they are wrapped anew.
        rest = text[len(text.plain) - len(text.plain[len(first) :].lstrip()) :]
        later = [*rest.wrap(console, max(console.width - len(hanging), 10))] if others else []
        for start, line in ((lead, first), *((hanging, line) for line in later)):
            line.rstrip()
            console.print(Text.assemble((start, _STYLES["faint"]), line), soft_wrap=True)


def _rows(blocks: Sequence[Block]) -> Iterator[Row]:
    indent = ""
    for number, block in enumerate(blocks):
        last = number == len(blocks) - 1 and isinstance(block, Line) and block.tone != "faint"
        if number and (isinstance(block, Heading) or last):
            yield Row("", [])
        if isinstance(block, Heading):
            indent = "  "
            yield Row("", [(printable(block.text), "heading")])
        elif isinstance(block, Line):
            lead = "" if last else indent
            yield Row(lead, [(printable(block.text), block.tone)], f"{lead}  ")
        elif isinstance(block, Entry):
            spans = [(printable(block.label), block.tone), (f" {printable(block.text)}", "")]
            yield Row(indent, spans, f"{indent}    ")
            for line in block.details:
                yield Row(f"{indent}  ", [(printable(line), "")], f"{indent}    ")
        elif isinstance(block, Table):
            yield from _table(block, indent)
        else:
            yield from _tree(block, "", "")


def _table(table: Table, indent: str) -> Iterator[Row]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows) if row]
    columns = zip(*rows, strict=True)
    widths = [min(max(map(_width, column)), _MAX_COLUMN_WIDTH) for column in columns]
    hanging = indent + " " * sum([width + 2 for width in widths if width][:-1])
    for number, row in enumerate(rows):
        gaps = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        cells = (
            gap + cell if index in table.numeric else cell + gap
            for index, (cell, gap) in enumerate(zip(row, gaps, strict=True))
            if widths[index]
        )
        tone = "faint" if table.header and not number else ""
        yield Row(indent, [("  ".join(cells), tone)], hanging)


def _width(text: str) -> int:
    """In a terminal's cells, of which a Chinese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _tree(node: Explanation, branch: str, trunk: str) -> Iterator[Row]:
    yield Row(branch, [(printable(node.text), "" if branch else "heading")], trunk or "   ")
    for number, child in enumerate(node.children, start=1):
        last = number == len(node.children)
        yield from _tree(
            child, trunk + ("`- " if last else "|- "), trunk + ("   " if last else "|  ")
        )
