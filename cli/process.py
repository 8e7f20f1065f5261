"""The process around a run. On a small model, starting and ending are most of the time."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn


def main() -> NoReturn:
    # A run builds one large graph and then ends: collecting it would only cost time.
    gc.disable()
    # Starting BLAS threads takes longer than the little arithmetic that a run does.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A stream that the caller has closed is None.
    sys.stdout, sys.stderr = (stream or io.StringIO() for stream in (sys.stdout, sys.stderr))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    code: int | None = None

    @atexit.register  # The first to register runs last.
    def leave_without_freeing() -> None:
        # A plugin may count on the interpreter to close its files.
        if code is not None and "graphopt.plugin" not in sys.modules:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(code)

    from .app import run

    code = run(sys.argv[1:])
    sys.exit(code)
