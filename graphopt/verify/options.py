"""What the user can say about verification."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple


class VerifyOptions(NamedTuple):
    """Without `input_data`, files or folders, inputs are generated. Tolerances default by type.

    With `max_error`, each output is judged by its relative error instead.
    """

    input_data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    max_error: float | None = None
