"""What `what_if` returns."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from graphopt.api.extensions import extended
from graphopt.inference import Inference
from graphopt.inference.pins import what_if
from graphopt.report.building import shape_of
from graphopt.report.model import Size

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class WhatIf:
    """A model's shapes, spelled as in a report. A change recomputes only what it reaches."""

    def __init__(self, inference: Inference, ops: Sequence[str | os.PathLike[str]]) -> None:
        self._inference = inference
        self._pins = what_if.WhatIf(inference)
        self._ops = ops

    def sources(self, *variables: str) -> what_if.Sources:
        """The dims, shapes and values that these variables' shapes depend on."""
        with extended(self._ops):
            return self._pins.sources(*variables)

    def change(
        self,
        *,
        dims: Mapping[str, int | None] | None = None,
        shapes: Mapping[str, Sequence[int | None] | None] | None = None,
        values: Mapping[str, ArrayLike | None] | None = None,
    ) -> dict[str, list[Size] | None]:
        """The shapes that changed. Earlier changes stay, and None takes one back."""
        with extended(self._ops):
            changed = self._pins.change(dims=dims, shapes=shapes, values=values)
        return {name: shape_of(self._inference, shape) for name, shape in changed.items()}
