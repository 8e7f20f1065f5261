"""A runtime, in a process of its own: on odd inputs it may crash, or never return.

Run as a script with the name of a backend, by any Python that has it. Requests and answers are
pickles on standard input and output.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

Session = Callable[[dict[str, Any], list[str]], dict[str, Any]]
"""From a feed, and the names of the outputs where the caller knows them, to the results."""


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the runtime prints must not get between the answers.
    sessions: dict[str, Session] = {}
    while True:
        try:
            path, feed, outputs, fresh, keep = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        sessions = {name: sessions[name] for name in keep if name in sessions}
        stage = "load"
        try:
            if fresh or path not in sessions:
                sessions[path] = BACKENDS[sys.argv[1]].load(path)
            stage = "run"
            answer: Any = sessions[path](feed, outputs)
        except Exception as error:  # The runtime's errors have no common base class.
            answer = (stage, str(error))
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _onnxruntime(path: str) -> Session:
    """With its own optimizations off."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # In the file's order, so that a probe is taken before memory piles up.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_cpu_mem_arena = False
    # Several models take turns, and the idle threads of one must not spin against the next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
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


def _openvino(path: str) -> Session:
    # Where the processor has bfloat16, that would be the default.
    model = _openvino_core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    inputs = {name for port in model.inputs for name in port.get_names()}

    def run(feed: dict[str, Any], outputs: list[str]) -> dict[str, Any]:
        results = model({name: array for name, array in feed.items() if name in inputs})
        return dict(zip(outputs, results.to_tuple(), strict=True))

    return run


def _opencv(path: str) -> Session:
    import cv2

    net = cv2.dnn.readNetFromONNX(path)

    def run(feed: dict[str, Any], outputs: list[str]) -> dict[str, Any]:
        for name, array in feed.items():
            # Otherwise the last of three axes would be taken for the channels of an image.
            net.setInput(cv2.Mat(array, wrap_channels=False) if array.ndim == 3 else array, name)
        return dict(zip(outputs, net.forward(outputs), strict=True))

    return run


class Backend(NamedTuple):
    title: str
    module: str
    package: str
    extra: str  # graphopt's, which installs it.
    load: Callable[[str], Session]
    keeps_types: bool = True  # Otherwise a result may have another element type and rank.


BACKENDS = {
    "onnxruntime": Backend("ONNX Runtime", "onnxruntime", "onnxruntime", "verify", _onnxruntime),
    "openvino": Backend("OpenVINO", "openvino", "openvino", "openvino", _openvino),
    "opencv": Backend(
        "OpenCV", "cv2", "'opencv-python-headless<5'", "opencv4", _opencv, keeps_types=False
    ),
}


if __name__ == "__main__":
    main()
