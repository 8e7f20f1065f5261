"""The built-in passes. Importing a module registers its passes; within a stage, in this order."""

# ruff: noqa: F401, I001
from graphopt.passes import inlining
from graphopt.passes import dead_code
from graphopt.passes import no_ops
