"""The built-in passes. Importing a module registers its own; `pipeline.order` has their order."""

from graphopt.passes import algebra, cleanup, fusion, layout, shapes, weights  # noqa: F401
