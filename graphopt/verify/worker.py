"""ONNX Runtime, in a process of its own: on odd inputs it may crash, or never return.

Run as a script. Requests and answers are pickles on standard input and output.
"""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the runtime prints must not get between the answers.
    sessions: dict[str, Any] = {}
    while True:
        try:
            path, feed, fresh, keep = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        sessions = {name: sessions[name] for name in keep if name in sessions}
        stage = "load"
        try:
            if fresh or path not in sessions:
                sessions[path] = _open(path)
            stage, session = "run", sessions[path]
            names = [output.name for output in session.get_outputs()]
            answer: Any = dict(zip(names, session.run(None, feed), strict=True))
        except Exception as error:  # The runtime's errors have no common base class.
            answer = (stage, str(error))
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _open(path: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # In the file's order, so that a probe is taken before memory piles up.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_cpu_mem_arena = False
    # Several models take turns, and the idle threads of one must not spin against the next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


if __name__ == "__main__":
    main()
