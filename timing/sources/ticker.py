"""A thread that does the timer's bookkeeping when the program's own threads give it no chance to."""

import threading
from collections.abc import Callable
from contextlib import suppress

from timing.sources.protocol import locks
from timing.support.errors import DeviceError


class Ticker:
    def __init__(self, tick: Callable[[], None], pause_s: float) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(tick, pause_s), name="timing ticker", daemon=True)
        self._thread.start()

    def _run(self, tick: Callable[[], None], pause_s: float) -> None:
        while not self._stopped.wait(pause_s):
            with suppress(DeviceError):  # The program's own thread meets the same error, and reports it.
                tick()

    def close(self) -> None:
        self._stopped.set()
        if not locks.is_held_here():  # Otherwise the thread may be waiting for that lock.
            self._thread.join()
