"""How a command reads its arguments, and shows its --help."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from typer.core import TyperCommand

from graphopt.findings import UsageError

_MAY_BE_EMPTY = ("--passes", "--skip", "--ignore", "--fail-on", "--forbid-op")


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """An empty path would mean the current folder, and an empty name would check nothing."""
        for before, argument in pairwise(["", *args]):
            if not argument and before not in _MAY_BE_EMPTY and not ctx.resilient_parsing:
                raise UsageError("an argument is empty; is a shell variable unset?")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """In sections, which Typer has only in its boxed help, at the cost of importing rich."""
        titles = getattr(self.callback, "sections", {})
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            term, text = parameter.get_help_record(ctx) or ("", "")
            title = titles.get(parameter.name, "General")
            if parameter.param_type_name == "argument":
                title, term = "Arguments", parameter.metavar or term
            elif parameter.secondary_opts:
                term = f"--[no-]{parameter.opts[0].removeprefix('--')}"
            # What Typer appends, such as [x>=0], says nothing that the text doesn't.
            sections.setdefault(title, []).append((term, getattr(parameter, "help", text) or ""))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [
            piece.replace("{", "").replace("}", "") for piece in super().collect_usage_pieces(ctx)
        ]
