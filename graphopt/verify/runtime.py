"""Running model files on ONNX Runtime, with its own optimizations off."""

from __future__ import annotations

import pickle
import re
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from graphopt.findings import VerificationError

Feed: TypeAlias = dict[str, Any]
Results: TypeAlias = dict[str, Any]

MAX_SECONDS = 300  # For one run. Generated inputs can make a loop endless.


class RunError(Exception):
    def __init__(self, message: str, *, loading: bool) -> None:
        text = re.sub(
            r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", message
        )
        super().__init__(" ".join(text.split())[:400])
        self.loading = loading  # Then no other input will fare better.


def require_runtime() -> None:
    if find_spec("onnxruntime") is None:
        raise VerificationError(
            "verification needs ONNX Runtime: install graphopt's 'verify' extra, "
            "or run pip install onnxruntime"
        )


class Runtime:
    def __init__(self) -> None:
        self.open_models = 2  # How many stay loaded.
        self._worker: subprocess.Popen[bytes] | None = None
        self._recent: list[str] = []

    def run(self, model: Path, feed: Feed, *, fresh: bool = False) -> Results:
        """`fresh` loads the model again, which resets its random generators."""
        if self._worker is None:
            command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
            pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
            self._worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere)
        worker, path = self._worker, str(model)
        assert worker.stdin is not None and worker.stdout is not None
        self._recent = [*(other for other in self._recent if other != path), path]
        del self._recent[: -self.open_models]
        watchdog = threading.Timer(MAX_SECONDS, worker.kill)
        watchdog.start()
        try:
            pickle.dump((path, feed, fresh, self._recent), worker.stdin, pickle.HIGHEST_PROTOCOL)
            worker.stdin.flush()
            answer: Results | tuple[str, str] = pickle.load(worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            message = f"the runtime crashed, or took more than {MAX_SECONDS} s"
            raise RunError(message, loading=False) from None
        finally:
            watchdog.cancel()
        if isinstance(answer, tuple):
            raise RunError(answer[1], loading=answer[0] == "load")
        return answer

    def close(self) -> None:
        if self._worker is not None:
            with suppress(OSError), self._worker as worker:
                worker.kill()
            self._worker = None
