"""Signals that end the process, which must not leave copies of a model on the disk."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_TERMINATING = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Terminated(BaseException):
    pass


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """A signal that would kill the process does so once the block has cleaned up."""
    fatal = [number for number in _TERMINATING if signal.getsignal(number) is signal.SIG_DFL]

    def unwind() -> None:
        raise _Terminated

    with _intercepted(fatal, unwind):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and termination wait for the end of the block."""
    # A handler that wasn't set from Python is None, and couldn't be put back.
    numbers = [n for n in (signal.SIGINT, *_TERMINATING) if signal.getsignal(n) is not None]
    with _intercepted(numbers, lambda: None):
        yield


@contextmanager
def _intercepted(numbers: Iterable[int], react: Callable[[], None]) -> Iterator[None]:
    """Calls `react` at the first of these signals, and passes them on after the block."""
    if threading.current_thread() is not threading.main_thread():
        yield  # No other thread may handle signals.
        return
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            react()

    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)
