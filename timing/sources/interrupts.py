"""Gets an exception out of a C callback, and into the program.

Python runs a signal's handler in the next Python code that the main thread reaches. After a long
wait in the driver, that is our callback, and `ctypes` would print the `KeyboardInterrupt` and drop
it. The program could then not be stopped with Ctrl-C.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any


class Redelivery:
    """Until closed, raises what `callback` raised in the Python code that made the native call."""

    def __init__(self, callback: Any, recover: Callable[[], None]) -> None:
        self._code, self._recover = callback.__code__, recover
        self._earlier_hook = sys.unraisablehook
        sys.unraisablehook = self._on_unraisable

    def _on_unraisable(self, report: Any) -> None:
        caller = sys._getframe().f_back
        from_callback = report.exc_traceback is not None and report.exc_traceback.tb_frame.f_code is self._code
        if from_callback:
            self._recover()
        if not from_callback or caller is None:
            self._earlier_hook(report)
            return

        def raise_it(frame: FrameType, event: str, argument: object) -> None:
            raise report.exc_value

        # An exception from a trace function is raised in the traced code, and also ends the tracing.
        caller.f_trace = raise_it
        sys.settrace(lambda *_: None)

    def close(self) -> None:
        if sys.unraisablehook == self._on_unraisable:
            sys.unraisablehook = self._earlier_hook
