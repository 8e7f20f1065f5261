"""Running one function on many models, each in a process of a pool."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from graphopt.api.extensions import load_plugins, loaded_plugins
from graphopt.findings import FileError
from graphopt.report.model import Report


def in_parallel(
    command: str, tasks: Sequence[tuple[Path, Callable[[], Report]]], jobs: int
) -> Iterator[Report]:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(jobs, initializer=_start, initargs=(loaded_plugins(),)) as pool:
        try:
            futures = [(model, pool.submit(work)) for model, work in tasks]
            for model, future in futures:
                try:
                    yield future.result()
                except BrokenProcessPool:
                    reason = "a worker was killed, perhaps for lack of memory; try --jobs 1"
                    yield Report.of_error(command, str(model), FileError(reason))
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _start(plugins: Sequence[Path]) -> None:
    """Ctrl-C is left to the parent, and a worker never outlives it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.stdout = sys.stderr
    load_plugins(plugins)


def _end_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
