"""Wraps the public Warp calls that can begin a frame."""

import functools
import sys
import weakref
from collections.abc import Callable
from threading import get_ident
from time import perf_counter_ns as now
from typing import Any

from timing.attach.timers import Timer, Timers
from timing.sources.calls import Kind
from timing.sources.gpu import gpu_calls
from timing.sources.host import host_calls
from timing.sources.libraries import warp_internals, warp_runtime
from timing.support.patches import Patches

_WAITS = ("synchronize", "synchronize_device", "synchronize_stream", "synchronize_event")


def is_capturing() -> bool:
    """Whether this thread's launches may be going into a graph."""
    subscription = gpu_calls.subscription
    if subscription and subscription.listener.captures.value:
        return get_ident() in subscription.capturing_streams().values()
    if warp_runtime() is None:
        return False
    devices = sys.modules["warp"].get_devices()
    return any(
        (device.is_cpu or (not subscription and device.has_context)) and device.is_capturing for device in devices
    )


class Hooks:
    """`timers()` gives this process's timers, or None after its end. `on_start` is called when Warp starts."""

    def __init__(self, timers: Callable[[], Timers | None], on_start: Callable[[], None]) -> None:
        self._timers, self._on_start = timers, on_start
        self._open_timers: dict[int, tuple[Timers, Timer]] = {}
        self._has_started = False

    def install(self, warp: Any) -> None:
        """Call this as soon as Warp has been imported. The wrappers stay until the process ends."""
        patches = Patches()
        # Warp starts itself at its first use. Starting it any earlier would override the program's own settings.
        patches.wrap(warp_internals(), "init", self._starting)
        patches.wrap(warp, "init", self._starting)
        patches.wrap(warp.ScopedTimer, "__enter__", self._entering)
        patches.wrap(warp.ScopedTimer, "__exit__", self._leaving)
        patches.wrap(warp, "capture_launch", self._launching_graph)
        patches.wrap(warp.array, "numpy", self._reading)
        for name in _WAITS:
            patches.wrap(warp, name, self._reading)
        for name in ("init", "capture_launch", *_WAITS):
            if hasattr(warp, name):
                getattr(warp, name).__module__ = "warp"  # This is where pickle must look to find the wrapper.

    def _starting(self, original: Any) -> Any:
        @functools.wraps(original)
        def init(*arguments: Any, **options: Any) -> Any:
            result = original(*arguments, **options)
            if not self._has_started:
                self._has_started = True
                self._on_start()
            return result

        return init

    def _entering(self, original: Any) -> Any:
        @functools.wraps(original)
        def enter(timer: Any) -> Any:
            is_warps_own = sys._getframe(1).f_globals.get("__name__", "").startswith("warp._src")
            if is_warps_own or not (timers := self._timers()) or is_capturing():
                return original(timer)
            if not timer.active and timers.skips_inactive_timer():
                return original(timer)
            self._open_timers[id(timer)] = timers, timers.begin(str(timer.name), weakref.ref(timer))
            with timers.in_timers_code():
                return original(timer)

        return enter

    def _leaving(self, original: Any) -> Any:
        @functools.wraps(original)
        def leave(timer: Any, *exception: Any) -> Any:
            timers, opened = self._open_timers.pop(id(timer), (None, None))
            if timers is None or opened is None or timers is not self._timers():  # A fork or the end came in between.
                return original(timer, *exception)
            try:
                timers.close_bracket()
                with timers.in_timers_code():
                    return original(timer, *exception)
            finally:
                timers.end(opened, timer.elapsed if timer.active else None)

        return leave

    def _launching_graph(self, original: Any) -> Any:
        @functools.wraps(original)
        def capture_launch(*arguments: Any, **options: Any) -> Any:
            result = original(*arguments, **options)
            if (timers := self._timers()) and not is_capturing():
                timers.after_graph()
            return result

        return capture_launch

    def _reading(self, original: Any) -> Any:
        """Wrap a read or a wait. No source sees a read on the CPU, nor a wait in an unknown version of Warp."""

        @functools.wraps(original)
        def read(*arguments: Any, **options: Any) -> Any:
            start = now()
            result = original(*arguments, **options)
            if self._timers() and warp_runtime():
                device = getattr(arguments[0], "device", None) if arguments else None
                if (device or sys.modules["warp"].get_device()).is_cpu:
                    host_calls.report(Kind.CPU_READ, start)
                elif not gpu_calls.sees_warp:
                    host_calls.report(Kind.WAIT, start)
            return result

        return read
