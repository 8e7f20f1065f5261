"""The arithmetic that a node takes, counted in multiply-adds."""

from __future__ import annotations

from graphopt.ops.core.signatures import check_attributes, schema_of
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.table import operator_of
from graphopt.symbolic import Dim, product


def multiply_adds(site: Site) -> Dim | None:
    """0 for an operator that has none worth counting; None where they can't be counted.

    That includes a node that owns a subgraph or calls a function. `site.results` must be set.
    """
    node = site.node
    if node.subgraphs or node.function:
        return None
    operator = operator_of(node)
    if operator is None or operator.cost is None:
        built_in = schema_of(node) or (operator and node.domain == "com.microsoft")
        return 0 if built_in else None
    if all(fact.shape is None for fact in site.results):
        return None
    try:
        arguments = operator.cost.arguments(site)
        return None if arguments is None else operator.cost.function(*arguments)
    except ContradictionError:
        return None
    except TypeError:
        if check_attributes(node) is None:
            raise
        return None  # An attribute that only the count reads is malformed.


def per_output(op: Site, count: Dim) -> Dim | None:
    """The cost of a node that takes `count` multiply-adds for each element of its result."""
    shape = op.results[0].shape
    return None if shape is None else product(shape) * count
