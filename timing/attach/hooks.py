"""Wraps the public Warp calls that can begin a frame, and starts the observer when the program starts Warp."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from timing.own_calls import own_calls
from timing.sources.patches import Patches
from timing.sources.protocol import Call

if TYPE_CHECKING:
    from timing.attach.observer import Observer

_WAITS = ("synchronize", "synchronize_device", "synchronize_stream", "synchronize_event")


class Hooks:
    """`observer(start)` gives the process's observer or None, starting it first if `start` is true."""

    def __init__(self, observer: Callable[[bool], "Observer | None"]) -> None:
        self._observer = observer
        self._open_timers: dict[int, tuple[Observer, object]] = {}
        self._internals: Any = None

    def install(self, warp: Any) -> None:
        """Call this as soon as Warp has been imported. The wrappers stay until the process ends."""
        patches = Patches()
        # Warp starts itself at its first use. Observing any earlier would override the program's own settings.
        self._internals = sys.modules.get("warp._src.context")
        if not (hasattr(self._internals, "runtime") and patches.wrap(self._internals, "init", self._starting)):
            self._internals = None
        patches.wrap(warp, "init", self._starting)
        patches.wrap(warp.ScopedTimer, "__enter__", self._entering)
        patches.wrap(warp.ScopedTimer, "__exit__", self._leaving)
        patches.wrap(warp, "capture_launch", self._launching_graph)
        patches.wrap(warp.array, "numpy", self._reading)
        for name in _WAITS:
            patches.wrap(warp, name, self._reading)
        for name in ("init", "capture_launch", *_WAITS):
            if hasattr(warp, name):
                getattr(warp, name).__module__ = "warp"  # where pickle must look to find the wrapper

    def active_observer(self) -> "Observer | None":
        """The observer, unless this is the timer's own call or part of a capture."""
        if own_calls.depth:
            return None
        observer = self._observer(self._internals is None or self._internals.runtime is not None)
        return None if observer is None or observer.is_capturing() or observer.is_interrupted() else observer

    def _starting(self, original: Any) -> Any:
        @functools.wraps(original)
        def init(*arguments: Any, **options: Any) -> Any:
            result = original(*arguments, **options)
            self._observer(not own_calls.depth)
            return result

        return init

    def _entering(self, original: Any) -> Any:
        @functools.wraps(original)
        def enter(timer: Any) -> Any:
            is_warps_own = sys._getframe(1).f_globals.get("__name__", "").startswith("warp._src")
            if is_warps_own or not (observer := self.active_observer()):
                return original(timer)
            if not timer.active and observer.skips_inactive_timer():
                return original(timer)
            times_kernels = bool(timer.active and getattr(timer, "cuda_filter", 0))
            self._open_timers[id(timer)] = observer, observer.timer_begins(str(timer.name), times_kernels)
            with observer.in_timer_call:
                return original(timer)

        return enter

    def _leaving(self, original: Any) -> Any:
        @functools.wraps(original)
        def leave(timer: Any, *exception: Any) -> Any:
            observer, opened = self._open_timers.pop(id(timer), (None, None))
            if observer is None or observer is not self._observer(False):  # a fork or the end came in between
                return original(timer, *exception)
            try:
                with observer.in_timer_call:
                    return original(timer, *exception)
            finally:
                observer.timer_ends(opened, timer.elapsed if timer.active else None)

        return leave

    def _launching_graph(self, original: Any) -> Any:
        @functools.wraps(original)
        def capture_launch(*arguments: Any, **options: Any) -> Any:
            if not (observer := self.active_observer()) or not observer.graph_is_boundary():
                return original(*arguments, **options)
            observer.graph_begins()
            try:
                with observer.in_warp_call:
                    return original(*arguments, **options)
            finally:
                observer.graph_ends()

        return capture_launch

    def _reading(self, original: Any) -> Any:
        @functools.wraps(original)
        def read(*arguments: Any, **options: Any) -> Any:
            if not (observer := self.active_observer()) or observer.in_warp_call.depth:
                return original(*arguments, **options)
            observer.thread_state()  # a thread that reads needs a timeline before its wait is booked
            device = getattr(arguments[0], "device", None) if arguments else None
            on_gpu = observer.card is not None and not getattr(device, "is_cpu", False)
            is_unseen_wait = on_gpu and not observer.spans.visibility.sees_launches
            start = observer.now()
            with observer.in_warp_call:
                if is_unseen_wait:
                    observer.before_call(Call.SYNC)
                try:
                    result = original(*arguments, **options)
                finally:
                    if is_unseen_wait:
                        observer.after_call(Call.SYNC, start, start, observer.now())
            if observer.call_can_be_boundary():
                observer.read_ends(on_gpu)
            return result

        return read
