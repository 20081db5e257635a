"""Tells listeners that time is passing, so that a program which has gone quiet is noticed."""

import threading
from contextlib import suppress

from timing.errors import DeviceError
from timing.sources.protocol import Source

TICK_NS = 25_000_000


class Ticker(Source):
    def start(self) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="timing ticker", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._stopped.wait(TICK_NS / 1e9):
            for listener in self.listeners:
                with suppress(DeviceError):  # the program's own thread meets the same error, and reports it
                    listener.tick()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
