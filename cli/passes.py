from graphopt.report.model import Report

from .command import command
from .output import Output


@command
def passes(output: Output) -> Report:
    """List the passes, and what each needs and provides.

    \b
    Examples:
      graphopt passes
      graphopt passes --all --plugin my_rules.py
    """
    from graphopt.commands.inspecting import list_passes

    return list_passes()
