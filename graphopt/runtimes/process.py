"""Running model files on a runtime, which lives in a process of its own."""

from __future__ import annotations

import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from graphopt.findings import VerificationError
from graphopt.runtimes.worker import BACKENDS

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


def require_runtime(name: str = "onnxruntime", work: str = "verification") -> None:
    backend = BACKENDS[name]
    if find_spec(backend.module) is None:
        raise VerificationError(
            f"{work} needs {backend.title}: install graphopt's '{backend.extra}' extra, "
            f"or run pip install {backend.package}"
        )


class Runtime:
    def __init__(self, name: str = "onnxruntime", python: str = sys.executable) -> None:
        self.backend = BACKENDS[name]
        self._command = [python, "-P", str(Path(__file__).with_name("worker.py")), name]
        self.open_models = 2  # How many stay loaded.
        self._worker: subprocess.Popen[bytes] | None = None
        self._recent: list[str] = []

    def run(
        self, model: Path, feed: Feed, *, fresh: bool = False, outputs: Sequence[str] = ()
    ) -> Results:
        """`fresh` loads the model again, which resets its random generators.

        Only ONNX Runtime can do without the names of all `outputs`, in their order.
        """
        path = str(model)
        self._recent = [*(other for other in self._recent if other != path), path]
        del self._recent[: -self.open_models]
        results: Results = self._ask(("run", path, feed, list(outputs), fresh, self._recent))
        return results

    def refusal(self, model: Path) -> RunError | None:
        """Why the model doesn't load as it would be deployed, with the runtime's optimizations."""
        try:
            self._ask(("deploy", str(model)))
        except RunError as error:
            return error
        return None

    def _ask(self, request: tuple[Any, ...]) -> Any:
        """The name of one of the worker's methods, and its arguments."""
        if self._worker is None:
            pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
            self._worker = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=nowhere)
        worker = self._worker
        assert worker.stdin is not None and worker.stdout is not None
        watchdog = threading.Timer(MAX_SECONDS, worker.kill)
        watchdog.start()
        try:
            pickle.dump(request, worker.stdin, 4)  # NumPy 1 reads NumPy 2's arrays in no later one.
            worker.stdin.flush()
            answer = pickle.load(worker.stdout)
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
