"""A command's --help, with its options in sections."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand


class SectionedCommand(TyperCommand):
    """Typer has sections only in its boxed help, which imports rich and wraps badly when narrow."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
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
