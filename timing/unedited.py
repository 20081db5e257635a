"""Times a program that knows nothing of this package.

Its `wp.ScopedTimer` blocks become scopes, and a frame begins whenever the name of an outermost timer
comes round again. Until the first timer, each synchronization ends an aside; in a program with no
timers, those are the frames.
"""

import os
import re
import runpy
import sys
import threading
import traceback
import types
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import warp as wp
import warp._src.context

from timing.clocks import calls
from timing.clocks.protocol import Call
from timing.frames import Scope
from timing.recorder import Recorder
from timing.report import terminal
from timing.timeline import Timeline

_OUTSIDE = "outside timers"
_DRAWING = re.compile("render|draw", re.IGNORECASE)


class _Observer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._thread = threading.get_ident()
        self._timeline: Timeline | None = None
        self._starting = False
        self._timers: list[tuple[Any, Scope]] = []
        self._seen: set[str] = set()
        self._outside: Scope | None = None
        self._cpu = calls.Patches()
        patches = self._patches = calls.Patches()
        patches.wrap(wp.ScopedTimer, "__enter__", self._entering)
        patches.wrap(wp.ScopedTimer, "__exit__", self._leaving)
        patches.wrap(wp.array, "numpy", self._reading)
        patches.wrap(wp, "synchronize", self._synchronizing)
        patches.wrap(wp, "synchronize_device", self._synchronizing)
        patches.wrap(warp._src.context.Module, "load", self._loading)

    def _active(self) -> Timeline | None:
        """The timeline, unless this is another thread, a capture, or the recorder's own call.

        It starts only once the program has started Warp, so that the program's own settings hold.
        """
        runtime = warp._src.context.runtime
        if threading.get_ident() != self._thread or self._starting or runtime is None:
            return None
        if runtime.captures or runtime.cpu_device.is_capturing:
            return None
        if self._timeline is None:
            self._start()
        assert self._timeline is not None
        return None if self._timeline.muted else self._timeline

    def _start(self) -> None:
        self._starting = True
        timeline = self._timeline = self._recorder.__enter__()._session.timeline
        self._starting = False

        def ran(name: str, start: int, end: int, nbytes: int | None) -> None:
            if threading.get_ident() == self._thread:
                timeline.after_call(Call.RUN, start, end)

        self._cpu = calls.watch_cpu(ran)
        self._begin_outside(timeline)

    def _begin_outside(self, timeline: Timeline) -> None:
        self._recorder._session.ensure_frame()
        self._outside = timeline.begin_submit(_OUTSIDE, None, lazy="other")

    def _end_outside(self, timeline: Timeline) -> None:
        scope, self._outside = self._outside, None
        if scope is not None and timeline.frame is not None:
            timeline.end(scope)
            if timeline.frame.scopes[-1] is scope and not (scope.spans or scope.executed):
                timeline.frame.scopes.pop()

    def _end_aside(self, timeline: Timeline) -> None:
        if not self._seen and self._outside and (self._outside.spans or self._outside.executed):
            self._end_outside(timeline)
            self._recorder._session.end_frame()
            self._begin_outside(timeline)

    def _loading(self, original: Any) -> Any:
        def load(*args: Any, **options: Any) -> Any:
            result = original(*args, **options)
            if self._timeline is None:
                self._active()
            return result

        return load

    def _entering(self, original: Any) -> Any:
        def enter(timer: Any) -> Any:
            own = sys._getframe(1).f_globals.get("__name__", "").startswith("warp._src")  # as around compiling
            if timer.active and not own and (timeline := self._active()):
                name = re.sub(r"(?<=[ #=:])\d+\b", "N", str(timer.name))  # "step 7" repeats "step 6"
                if not self._timers:
                    self._end_outside(timeline)
                    if name in self._seen or not self._seen:
                        self._recorder._session.end_frame()
                        self._recorder._session.begin_frame()
                        self._seen.clear()
                    self._seen.add(name)
                phase = "render" if _DRAWING.search(name) else "other"
                self._timers.append((timer, timeline.begin_submit(name, None, lazy=phase)))
            return original(timer)

        return enter

    def _leaving(self, original: Any) -> Any:
        def leave(timer: Any, *exception: Any) -> Any:
            try:
                return original(timer, *exception)
            finally:
                if self._timeline and self._timers and self._timers[-1][0] is timer:
                    scope = self._timers.pop()[1]
                    scope.timer = round(timer.elapsed * 1e6)
                    self._timeline.end(scope)
                    if not self._timers:
                        self._begin_outside(self._timeline)

        return leave

    def _reading(self, original: Any) -> Any:
        def numpy(array: Any, **options: Any) -> Any:
            if not (timeline := self._active()):
                return original(array, **options)
            if array.device.is_cpu:
                self._end_aside(timeline)
                return original(array, **options)
            timeline.drain("numpy", array)
            scope = timeline.begin("numpy", "readback")
            scope.nbytes = array.size * wp.types.type_size_in_bytes(array.dtype)
            try:
                with timeline.unheard():
                    return original(array, **options)
            finally:
                timeline.end(scope)
                self._end_aside(timeline)

        return numpy

    def _synchronizing(self, original: Any) -> Any:
        def synchronize(*args: Any, **options: Any) -> Any:
            if not (timeline := self._active()):
                return original(*args, **options)
            timeline.drain("synchronize", wait=lambda: original(*args, **options))
            self._end_aside(timeline)
            return None

        return synchronize

    def close(self, error: BaseException | None) -> None:
        self._patches.undo()
        self._cpu.undo()
        if self._timeline is None:
            self._recorder.__enter__()
        else:
            self._end_outside(self._timeline)
            self._timeline.trim_frame()
        terminal.emit("", sys.stdout)
        with redirect_stdout(sys.stderr):  # the program's own output stays as it was
            self._recorder.__exit__(None, error, None)


def _run_script(path: str) -> None:
    """As `python path` does: `__file__` is absolute, and `sys.argv[0]` is as typed."""
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    script.__file__ = os.path.abspath(path)
    with open(path, "rb") as file:
        code = compile(file.read(), script.__file__, "exec")
    exec(code, vars(script))


def run_program(recorder: Recorder, target: str, is_module: bool, arguments: list[str]) -> Any:
    """Run a script or a module as `python` would, and return what to exit with."""
    sys.argv = [target, *arguments]
    start: Callable[[], object]
    if is_module:
        start = lambda: runpy.run_module(target, run_name="__main__", alter_sys=True)  # noqa: E731
    else:
        sys.path[0] = os.path.dirname(os.path.abspath(target))
        start = lambda: _run_script(target)  # noqa: E731
    observer, failure, status = _Observer(recorder), None, 0
    try:
        start()
    except SystemExit as stop:
        failure, status = stop, stop.code  # type: ignore[assignment]
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        failure, status = error, 130 if isinstance(error, KeyboardInterrupt) else 1  # type: ignore[assignment]
    observer.close(failure)
    return status
