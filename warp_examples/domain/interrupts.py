"""Holds back a Ctrl-C while ranks step, so that all stop after the same frame, and can then save or go on."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class HeldInterrupt:
    has_come = False

    def _note(self, *arguments: object) -> None:
        self.has_come = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second one acts at once.

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Raise `KeyboardInterrupt` only as the block ends. A program's own handler is left in place."""
        is_main = threading.current_thread() is threading.main_thread()
        holds = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        self.has_come = False
        if holds:
            signal.signal(signal.SIGINT, self._note)
        try:
            yield
        finally:
            if holds:
                signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.has_come:
            raise KeyboardInterrupt
