"""A runtime, in a process of its own: on odd inputs it may crash, or never return.

Run as a script with the name of a backend, by any Python that has it. Requests and answers are
pickles on standard input and output.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from time import perf_counter
from typing import Any, NamedTuple

Session = Callable[[dict[str, Any], list[str]], dict[str, Any]]
"""From a feed, and the names of the outputs where the caller knows them, to the results."""


class Deployed(NamedTuple):
    """To load a model as a user does. ONNX Runtime writes a profile to a path that starts so."""

    threads: int
    profile: str | None


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the runtime prints must not get between the answers.
    worker = (_Timer if "--time" in sys.argv else _Runner)(BACKENDS[sys.argv[1]])
    while True:
        try:
            method, *arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = getattr(worker, method)(*arguments)
        except Exception as error:  # The runtime's errors have no common base class.
            answer = (worker.stage, str(error))
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


class _Runner:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.stage = "load"
        self.sessions: dict[str, Session] = {}

    def run(
        self, path: str, feed: dict[str, Any], outputs: list[str], fresh: bool, keep: list[str]
    ) -> dict[str, Any]:
        self.sessions = {name: self.sessions[name] for name in keep if name in self.sessions}
        self.stage = "load"
        if fresh or path not in self.sessions:
            self.sessions[path] = self.backend.load(path, None)
        self.stage = "run"
        return self.sessions[path](feed, outputs)

    def deploy(self, path: str) -> None:
        self.sessions, self.stage = {}, "load"
        self.backend.load(path, Deployed(0, None))


class _Timer:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.stage = "load"
        self.runs: list[Callable[[], object]] = []
        self.idle_bytes: int | None = None

    def load(
        self, path: str, feeds: list[Any], outputs: list[str], threads: int, profile: str | None
    ) -> float:
        self.unload()
        self.stage = "load"
        self.backend.start()
        self.idle_bytes, start = _peak_bytes(), perf_counter()
        session = self.backend.load(path, Deployed(threads, profile))
        seconds, self.stage = perf_counter() - start, "run"
        self.runs = [partial(session, feed, outputs) for feed in feeds]
        self.laps(0, 1)
        return seconds

    def unload(self) -> None:
        self.runs = []

    def laps(self, seconds: float, most: int) -> list[float]:
        laps: list[float] = []
        end = perf_counter() + seconds
        while not laps or (perf_counter() < end and len(laps) < most):
            start = perf_counter()
            for run in self.runs:
                run()
            laps.append((perf_counter() - start) / len(self.runs))
        return laps

    def peak_bytes(self) -> int | None:
        peak = _peak_bytes()
        return None if peak is None or self.idle_bytes is None else peak - self.idle_bytes


def _peak_bytes() -> int | None:
    if sys.platform == "linux":  # There `getrusage` starts at the parent's peak.
        with open("/proc/self/status", "rb") as status:  # noqa: PTH123
            return next(int(row.split()[1]) * 1024 for row in status if row.startswith(b"VmHWM"))
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _onnxruntime(path: str, deployed: Deployed | None) -> Session:
    """Unless it is deployed, with its own optimizations off."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Several models take turns, and the idle threads of one must not spin against the next.
    if deployed is None:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # In the file's order, so that a probe is taken before memory piles up.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    else:
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.intra_op_num_threads = deployed.threads
        options.enable_profiling = deployed.profile is not None
        options.profile_file_prefix = deployed.profile or ""
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed, _: dict(zip(names, session.run(None, feed), strict=True))


@cache
def _openvino_core() -> Any:
    # Its conversion tools come with the package, and report their use over the network.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


def _openvino(path: str, deployed: Deployed | None) -> Session:
    # Where the processor has bfloat16, that is the default, which is too coarse to compare.
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    settings = exact if deployed is None else {"INFERENCE_NUM_THREADS": deployed.threads}
    model = _openvino_core().compile_model(path, "CPU", settings)
    inputs = {name for port in model.inputs for name in port.get_names()}

    def run(feed: dict[str, Any], outputs: list[str]) -> dict[str, Any]:
        results = model({name: array for name, array in feed.items() if name in inputs})
        return dict(zip(outputs, results.to_tuple(), strict=True))

    return run


def _opencv(path: str, deployed: Deployed | None) -> Session:
    import cv2

    matrix: Any = cv2.Mat  # Its stubs leave it untyped.
    if deployed is not None and deployed.threads:
        cv2.setNumThreads(deployed.threads)
    net = cv2.dnn.readNetFromONNX(path)

    def run(feed: dict[str, Any], outputs: list[str]) -> dict[str, Any]:
        for name, array in feed.items():
            # Otherwise the last of three axes would be taken for the channels of an image.
            net.setInput(matrix(array, wrap_channels=False) if array.ndim == 3 else array, name)
        return dict(zip(outputs, net.forward(outputs), strict=True))

    return run


class Backend(NamedTuple):
    title: str
    module: str
    package: str
    extra: str  # graphopt's, which installs it.
    load: Callable[[str, Deployed | None], Session]
    keeps_types: bool = True  # Otherwise a result may have another element type and rank.

    def start(self) -> object:
        """Import the runtime, so that this doesn't count as loading a model."""
        return _openvino_core() if self.module == "openvino" else import_module(self.module)


BACKENDS = {
    "onnxruntime": Backend("ONNX Runtime", "onnxruntime", "onnxruntime", "verify", _onnxruntime),
    "openvino": Backend("OpenVINO", "openvino", "openvino", "openvino", _openvino),
    "opencv": Backend(
        "OpenCV", "cv2", "'opencv-python-headless<5'", "opencv4", _opencv, keeps_types=False
    ),
}


if __name__ == "__main__":
    main()
