"""Operators that exchange data between devices, or overwrite their inputs."""

from graphopt.ops.distributed import (  # noqa: F401
    collectives,
    sharded,
    writers,
)
