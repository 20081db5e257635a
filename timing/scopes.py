"""What `Recorder.frame`, `submit` and the other scopes return. Each serves in a `with` block, or as a decorator."""

import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

from timing.callables import require_plain_function
from timing.clocks.protocol import Lane
from timing.errors import CaptureError
from timing.frames import Scope
from timing.graphs.capture import Capture, CapturedScope, find_capture
from timing.graphs.sites import Owner
from timing.session import Session

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class SessionSlot:
    """Where a recorder's scopes find its session. A decorator is made before there is one."""

    def __init__(self) -> None:
        self.session: Session | None = None
        """None unless the recorder is open."""
        self.owner = Owner()

    def require(self) -> Session:
        if self.session is None:
            raise RuntimeError("this recorder is not open; use it as `with timing.Recorder() as recorder:`")
        return self.session


def _decorated(
    function: Callable[Arguments, Result], context: Callable[[], AbstractContextManager[None] | None]
) -> Callable[Arguments, Result]:
    """`context()` gives what to make each call in, or None if the call is not to be timed."""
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
        self._session = self._slot.require()
        self._session.begin_frame()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._session.end_frame()
        if kind is None:  # between frames, the program's state is whole and can be saved
            self._session.raise_log_failure()

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        return _decorated(function, lambda: self if self._slot.session else None)


class ScopeContext:
    """A scope of any phase. Outside a frame it makes a frame of its own, which the log calls an aside."""

    __slots__ = (
        "captured",
        "device",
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
        """A scope of its own, since a function can call itself. None if there is nothing to record."""
        if self.slot.session is None and self._find_capture() is None:
            return None
        return ScopeContext(self.slot, self.name, self.phase, self.device, self.stream, self.waiting, self.nbytes)

    def _find_capture(self) -> Capture | None:
        session = self.slot.session
        if session is None:
            return find_capture(self.device, self.stream, {})
        return session.find_capture(self.device, self.stream)

    def __enter__(self) -> None:
        session = self.slot.session
        if session is None:
            if not self._open_in_capture():
                self.slot.require()
            return
        entered = session.now()
        if session.bookkeeper.may_be_capturing and self._open_in_capture():
            return
        try:
            lane = lane_outside_capture(session, self.device, self.stream)
        except CaptureError:
            if self._open_in_capture():
                return
            raise
        self.session, self.opened_aside = session, session.ensure_frame(entered)
        try:
            self.scope = self._begin(lane, session.now() if self.opened_aside else entered)
        except BaseException:
            if self.opened_aside:
                session.end_frame()
            raise

    def _open_in_capture(self) -> bool:
        if capture := self._find_capture():
            self.captured = CapturedScope(self.slot.owner, self.name, capture)
        return capture is not None

    def _begin(self, lane: Lane | None, entered: int) -> Scope:
        session, timeline = self.session, self.session.timeline
        if self.phase == "communicate":
            scope = timeline.begin_communicate(self.name, self.waiting, entered)
            scope.nbytes = self.nbytes
            return scope
        if self.phase == "submit" and lane is not None:
            return timeline.begin_submit(self.name, lane, entered)
        if self.phase == "submit":  # on the CPU, work runs at once
            return timeline.begin(self.name, "execute")
        if self.phase == "render" and session.sync and session.run.queued:
            timeline.drain(self.name)
            timeline.resume()
        inherited = timeline.stack[-1].phase if timeline.stack else "other"
        scope = timeline.begin(self.name, self.phase or inherited)
        if scope.phase == "communicate":
            scope.waiting = timeline.stack[-2].waiting
        return scope

    def __exit__(self, *exception: object) -> None:
        if captured := self.captured:
            self.captured = None
            captured.end()
            return
        try:
            self.session.timeline.end(self.scope)
        finally:
            if self.opened_aside:
                self.session.end_frame()


def lane_outside_capture(session: Session, device: Any = None, stream: Any = None) -> Lane | None:
    bookkeeper, lane = session.bookkeeper, session.clock.lane(device, stream)
    if bookkeeper.may_be_capturing and (
        threading.get_ident() in bookkeeper.capturing.values() or (lane and session.clock.is_capturing(lane))
    ):
        raise CaptureError
    return lane
