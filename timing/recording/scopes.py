"""What `Recorder.frame`, `submit` and the other scopes return. Each serves in a `with` block, or as a decorator."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import get_ident
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from timing.recording.frames import Frame, Scope
from timing.recording.graphs.capture import Capture, CapturedScope, find_capture
from timing.recording.graphs.sites import Owner
from timing.recording.session import Session
from timing.support.callables import require_plain_function
from timing.support.errors import CaptureError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class SessionSlot:
    """Where a recorder's scopes find its session. A decorator is made before there is one."""

    def __init__(self) -> None:
        self.session: Session | None = None
        """The recorder's session, or None unless the recorder is open."""
        self.owner = Owner()

    def require(self) -> Session:
        if self.session is None:
            raise RuntimeError("this recorder is not open; use it as `with timing.Recorder() as recorder:`")
        return self.session


def _decorated(
    function: Callable[Arguments, Result], context: Callable[[], AbstractContextManager[None] | None]
) -> Callable[Arguments, Result]:
    """Wrap a function. `context()` gives the scope for each call, or None if that call is not to be timed."""
    require_plain_function(function)

    @functools.wraps(function)
    def timed(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if (scope := context()) is None:
            return function(*arguments, **options)
        with scope:
            return function(*arguments, **options)

    return timed


class FrameContext:
    def __init__(self, slot: SessionSlot) -> None:
        self._slot = slot

    def __enter__(self) -> None:
        session = self._slot.session or self._slot.require()
        self._frame = session.begin_frame(session.now(), sys._getframe(1))
        self._session = session

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        session = self._session
        session.end_frame(self._frame)
        if session.has_news and kind is None:  # Between frames, the program's state is whole and can be saved.
            session.has_news = False
            session.raise_log_failure()

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        return _decorated(function, lambda: self if self._slot.session else None)


class ScopeContext:
    """A scope of any phase. Outside a frame it makes a frame of its own, which the log calls an aside."""

    __slots__ = (
        "captured",
        "device",
        "frame",
        "name",
        "nbytes",
        "opened_aside",
        "phase",
        "scope",
        "session",
        "slot",
        "stream",
        "waiting",
    )

    def __init__(
        self,
        slot: SessionSlot,
        name: str,
        phase: str | None,
        device: Any = None,
        stream: Any = None,
        waiting: bool = False,
        nbytes: int | None = None,
    ) -> None:
        if type(name) is not str and inspect.isroutine(name):
            raise TypeError('as a decorator a scope needs its brackets, as in @recorder.submit("step")')
        self.slot, self.name, self.phase = slot, str(name), phase
        self.device, self.stream = device, stream
        self.waiting, self.nbytes = waiting, nbytes
        self.captured: CapturedScope | None = None

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        return _decorated(function, self._for_one_call)

    def _for_one_call(self) -> "ScopeContext | None":
        """Return a new scope for each call, since a function can call itself, or None if there is nothing to record."""
        if self.slot.session is None and self._find_capture() is None:
            return None
        return ScopeContext(self.slot, self.name, self.phase, self.device, self.stream, self.waiting, self.nbytes)

    def _find_capture(self) -> Capture | None:
        session = self.slot.session
        if session is None:
            return find_capture(self.device, self.stream)
        return session.device.find_capture(self.device, self.stream)

    def __enter__(self) -> None:
        session = self.slot.session
        if session is None:
            if not self._open_in_capture():
                self.slot.require()
            return
        entered = session.now()
        try:
            stream = session.device.stream_of(self.device, self.stream)
        except CaptureError:
            if self._open_in_capture():
                return
            raise
        self.session = session
        self.frame, self.opened_aside = frame_for_scope(session, entered, sys._getframe(1))
        try:
            if self.phase == "submit":  # On the CPU, work runs at once.
                phase = "execute" if stream is None else "submit"
                self.scope = session.timeline.begin(self.frame, self.name, phase, entered, stream)
            else:
                self.scope = self._begin_on_host(entered)
        except BaseException:
            if self.opened_aside:
                session.end_frame(self.frame)
            raise

    def _open_in_capture(self) -> bool:
        if capture := self._find_capture():
            kind = self.phase == "communicate", self.waiting, self.nbytes or 0
            self.captured = CapturedScope(self.slot.owner, self.name, capture, *kind)
        return capture is not None

    def _begin_on_host(self, entered: int) -> Scope:
        session, timeline, frame = self.session, self.session.timeline, self.frame
        if self.phase and session.is_sync and session.run.queued:  # Such a scope holds none of the device's time.
            if self.phase == "render":
                timeline.drain(frame, self.name, entered)
            else:
                timeline.wait_for_launches(frame, self.name)
            entered = session.now()
        outer = frame.innermost
        scope = timeline.begin(frame, self.name, self.phase or (outer.phase if outer else "other"), entered)
        if self.phase == "communicate":
            scope.waiting, scope.nbytes = self.waiting, self.nbytes
        elif scope.phase == "communicate" and outer:
            scope.waiting = outer.waiting
        return scope

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if captured := self.captured:
            self.captured = None
            captured.end()
        elif self.opened_aside:
            self.session.end_frame(self.frame)
        else:
            self.session.timeline.end(self.frame, self.scope)


def frame_for_scope(session: Session, entered: int, opener: FrameType) -> tuple[Frame, bool]:
    """Return this thread's open frame or else a new aside, and whether it is a new aside."""
    frame = session.timeline.frame
    if frame is not None and frame.thread == get_ident():
        if frame.kind == "frame" or not session.timeline.was_abandoned(frame, opener):
            return frame, False
        session.end_frame(frame)
        entered = session.now()
    return session.begin_aside(entered, opener), True
