"""What the user can say about verification."""

from __future__ import annotations

import os
from typing import NamedTuple


class VerifyOptions(NamedTuple):
    """Without `input_data`, an .npz file, inputs are generated. Tolerances default by type."""

    input_data: str | os.PathLike[str] | None = None
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
