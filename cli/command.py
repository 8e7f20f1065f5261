"""Making a command from a function that returns a report, and from shared groups of options."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from graphopt.report.model import Report

from .output import Output, output_options

T = TypeVar("T")


class _Group:
    def __init__(self, build: Callable[..., Any]) -> None:
        self.build = build
        self.title = (build.__doc__ or "").removesuffix(".")  # Of its section in --help.
        self.parameters = inspect.signature(build).parameters


def options(build: Callable[..., T]) -> T:
    """As a parameter's default: the command takes `build`'s options, and gets its result."""
    return cast(T, _Group(build))


def command(function: Callable[..., Report]) -> Callable[..., int]:
    """The function's first parameter is the `Output`, whose options every command has."""
    _, *declared = inspect.signature(function).parameters.values()
    own = {p.name: p for p in declared if not isinstance(p.default, _Group)}
    groups = {p.name: p.default for p in declared if isinstance(p.default, _Group)}
    common = _Group(output_options)

    def run(**given: Any) -> int:
        def build(group: _Group) -> Any:
            return group.build(**{name: given[name] for name in group.parameters})

        def work() -> Report:
            built = {name: build(group) for name, group in groups.items()}
            return function(output, **{name: given[name] for name in own}, **built)

        output: Output = build(common)
        return output.run(work)

    merged = dict(own)
    sections = dict.fromkeys(own, "Options")
    for group in (*groups.values(), common):
        merged.update(group.parameters)
        sections.update(dict.fromkeys(group.parameters, group.title))
    run.sections = sections  # type: ignore[attr-defined]
    parameters = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in merged.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = function.__doc__
    return run
