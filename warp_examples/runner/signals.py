"""Stopping between frames, so that the log and the saved state are whole."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from timing.cli.parser import INTERRUPTED

_TIME_TO_CLOSE = 3.0  # How long a run has to close its files after a second Ctrl-C [s].


def stop_signals() -> list[int]:
    """Return the signals that stop a run. A SIGHUP that is ignored, as under nohup, stays ignored."""
    numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    return numbers


class StopRequest:
    """The first Ctrl-C, Ctrl-Break, SIGTERM or SIGHUP sets `made`. A second Ctrl-C raises `KeyboardInterrupt`."""

    def __init__(self) -> None:
        self.made = False
        self._previous: list[dict[int, Any]] = []  # the handlers from before each `with` that is open

    def __enter__(self) -> Self:
        self._previous.append({})
        if threading.current_thread() is threading.main_thread():
            self._previous[-1] = {number: signal.signal(number, self._handle) for number in stop_signals()}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.pop().items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.made and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.made = True


def _watch(signals: socket.socket, stops: list[int], is_over: threading.Event) -> None:
    was_asked = False
    while received := signals.recv(1):
        if was_asked and received[0] == signal.SIGINT and not is_over.wait(_TIME_TO_CLOSE):
            os._exit(INTERRUPTED)
        was_asked = was_asked or received[0] in stops


@contextmanager
def second_interrupt_enforced() -> Iterator[None]:
    """Make a second Ctrl-C end the process. A thread watches, since Python runs no handler in a kernel or a wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    is_over = threading.Event()
    watcher = threading.Thread(target=_watch, args=(reader, stop_signals(), is_over), name="interrupts", daemon=True)
    previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    # A notebook or an event loop has its own use for signals, and its process must not be ended.
    if previous == -1:
        watcher.start()
    else:
        signal.set_wakeup_fd(previous)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        is_over.set()
        writer.shutdown(socket.SHUT_WR)
        if watcher.is_alive():
            watcher.join()
        reader.close()
        writer.close()
