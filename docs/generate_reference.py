"""Write the parts of the docs that come from the code: python docs/generate_reference.py"""

import dataclasses
import json
import types
import typing
from pathlib import Path

from graphopt_cli.app import COMMANDS, build_app
from typer.main import get_command

from graphopt.commands.inspecting import list_passes
from graphopt.findings import Code, Finding
from graphopt.report import model

DOCS = Path(__file__).parent
MARK = "<!-- Generated from here on by docs/generate_reference.py. -->\n"
_FIRST_FIELDS = """command model other_models schema_version graphopt_version exit_code written
    findings blocked summary shape_kinds inputs outputs constraints costs sweep
    optimization replicas verification explanation differences passes reports
    variables""".split()  # noqa: SIM905
_PLAIN = {
    str: "string",
    Code: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


def is_added(record, name):
    """Whether a stored report may lack the field. In most records, its default says so."""
    if record is model.Report:
        return name not in _FIRST_FIELDS
    return record is not Finding and name in record._field_defaults


def report_schema():
    definitions = {}

    def record(cls):
        hints = {name: hint for name, hint in typing.get_type_hints(cls).items() if name[0] != "_"}
        if cls is model.Report:
            hints["variables"] = list[model.Variable]
        properties = {name: schema(hint) for name, hint in hints.items()}
        # Later releases may add fields, so unknown ones are allowed.
        description = " ".join(cls.__doc__.split())
        return {
            "description": description,
            "type": "object",
            "properties": properties,
            "required": [name for name in hints if not is_added(cls, name)],
        }

    def schema(hint):
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            if all(argument in _PLAIN for argument in arguments):
                return {"type": [_PLAIN[argument] for argument in arguments]}
            return {"anyOf": [schema(argument) for argument in arguments]}
        if origin is typing.Literal:
            return {"enum": list(arguments)}
        if origin in (list, tuple):
            return {"type": "array", "items": schema(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": schema(arguments[1])}
        if hint in _PLAIN:
            return {"type": _PLAIN[hint]}
        if hint is model.Report:
            return {"$ref": "#"}
        assert hasattr(hint, "_fields") or dataclasses.is_dataclass(hint), hint
        if hint.__name__ not in definitions:
            definitions[hint.__name__] = None
            definitions[hint.__name__] = record(hint)
        return {"$ref": f"#/$defs/{hint.__name__}"}

    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "graphopt report"}
    return json.dumps({**head, **record(model.Report), "$defs": definitions}, indent=1) + "\n"


def codes():
    rows = (f"| `{code}` | {code.meaning} |\n" for code in Code)
    return "\n| Code | Meaning |\n|---|---|\n" + "".join(rows)


def passes():
    lines = []
    for entry in list_passes().passes:
        optional = "" if entry.default else " Not a default: add it with `--enable`."
        lines += ["", f"### {entry.name}", "", entry.summary + optional]
        if entry.rules:
            lines += ["", "| Rule | Rewrite |", "|---|---|"]
            cells = {
                name: text.replace("|", "\\|").replace("`", "")
                for name, text in entry.rules.items()
            }
            lines += (f"| {name} | `{text}` |" for name, text in cells.items())
    return "\n".join(lines) + "\n"


def options():
    """A table for each section of `--help`. Commands that share an option share its row."""
    sections = {}
    for name, command in get_command(build_app(COMMANDS)).commands.items():
        for option in command.params:
            if option.param_type_name == "option":
                title = command.callback.sections.get(option.name, "General")
                title = f"Options of `{name}`" if title == "Options" else title
                flags = ", ".join(sorted(option.opts, key=len) + option.secondary_opts)
                term = f"{flags} {option.metavar or ''}".strip().replace("|", "\\|")
                sections.setdefault(title, {}).setdefault((term, option.help), []).append(name)
    lines = []
    for title in sorted(sections, key=lambda title: not title.startswith("Options")):
        users = {name: None for names in sections[title].values() for name in names}
        lines += ["", f"### {title}", ""]
        if not title.startswith("Options"):
            lines += [f"For {_commands(users)}.", ""]
        lines += ["| Option | Meaning |", "|---|---|"]
        for (term, text), names in sections[title].items():
            only = "" if len(names) == len(users) else f" Only for {_commands(names)}."
            lines.append(f"| `{term}` | {text}{only} |")
    return "\n".join(lines) + "\n"


def _commands(names):
    return "every command" if len(names) == len(COMMANDS) else ", ".join(f"`{n}`" for n in names)


def generated():
    """Each file, with what it should hold."""
    yield DOCS / "report.schema.json", report_schema()
    for name, tail in (("reports.md", codes()), ("passes.md", passes()), ("cli.md", options())):
        head, mark, _ = (DOCS / name).read_text("utf-8").partition(MARK)
        yield DOCS / name, head + mark + tail


if __name__ == "__main__":
    for path, content in generated():
        path.write_text(content, "utf-8")
