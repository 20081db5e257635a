"""Stopping between frames, so that the log and the saved state are whole."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class StopRequest:
    """The first Ctrl-C, SIGTERM or SIGHUP sets `made`. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.made = False
        self._previous: list[dict[int, Any]] = []  # the handlers from before each `with` that is open

    def __enter__(self) -> Self:
        self._previous.append({})
        if threading.current_thread() is threading.main_thread():
            # A hang-up that is being ignored, as under nohup, stays ignored.
            hang_up = [n for n in [getattr(signal, "SIGHUP", None)] if n and signal.getsignal(n) != signal.SIG_IGN]
            self._previous[-1] = {n: signal.signal(n, self._hear) for n in (signal.SIGINT, signal.SIGTERM, *hang_up)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.pop().items():
            signal.signal(number, handler)

    def _hear(self, number: int, frame: FrameType | None) -> None:
        if self.made and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.made = True
