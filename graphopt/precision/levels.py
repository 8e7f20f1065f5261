"""The precisions that a layer can have."""

from __future__ import annotations

import enum
from collections.abc import Collection

from graphopt.findings import UsageError


class Level(enum.StrEnum):
    """From the lowest up."""

    INT4 = "int4"
    INT8 = "int8"  # Weights, and at run time a product's input too.
    INT8_ROWS = "int8-rows"  # The same, with a scale for each row of that input.
    INT8_WEIGHTS = "int8-weights"  # Stored as int8, and computed as float.
    FLOAT16_WEIGHTS = "float16-weights"
    FLOAT16 = "float16"
    FLOAT = "float"  # As it was.

    @staticmethod
    def named(name: str) -> Level:
        if name not in USUAL_ERROR:
            raise UsageError.unknown("precision", name, [level.value for level in USUAL_ERROR])
        return Level(name)

    def or_next_of(self, levels: Collection[Level]) -> Level:
        """The lowest of them that isn't below this one."""
        order = list(Level)
        return next(level for level in order[order.index(self) :] if level in levels)


USUAL_ERROR = {Level.FLOAT16: 0.02, Level.INT8: 0.2, Level.INT4: 0.5}
"""What the user can ask for, with the relative error that verification allows by default."""
