"""Marks where a recorder's frames and scopes begin and end, and makes the waits of sync mode.

This is all that runs on the program's thread for each scope. A Ctrl-C can come between any two of its lines, so it
keeps no state that the next frame or scope cannot put right.
"""

import sys
from collections import deque
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any

from timing.log.records import OUTSIDE_SCOPES
from timing.recording.devices.protocol import Device
from timing.recording.frames import Frame, Scope


class Timeline:
    """`other_threads` gives the threads that run other recorders' frames, whose work this one does not wait for."""

    def __init__(self, device: Device, is_sync: bool, other_threads: Callable[[], list[int]]) -> None:
        self.now = device.now
        self.thread = get_ident()
        """The thread that has the open frame, or had the last."""
        self.finished: deque[Frame] = deque()
        self._open: dict[None, Frame] = {}
        """Holds the open frame under the key None. A dict lets a thread claim that place in one atomic step."""
        self._device, self._other_threads = device, other_threads
        self._waits = is_sync and device.describe()["queued"]
        self._waited_until = self.now()
        self._nvtx = _nvtx_if_watched()

    @property
    def frame(self) -> Frame | None:
        return self._open.get(None)

    def begin_frame(self, frame: Frame) -> None:
        if (earlier := self._open.setdefault(None, frame)) is not frame:
            if earlier.thread != frame.thread:
                raise RuntimeError(
                    "another thread has a frame or a scope of this recorder open. Open them on one thread at a time: "
                    "what other threads launch meanwhile is timed too. Or give each thread its own recorder and stream."
                )
            raise RuntimeError("a frame cannot begin inside another frame or a scope; nest scopes instead")
        self.thread, self._waited_until = frame.thread, frame.start

    def end_frame(self, frame: Frame) -> None:
        try:
            while frame.innermost:
                self.end(frame, frame.innermost)
            if self._waits:
                self.wait_for_launches(frame, OUTSIDE_SCOPES)
        finally:
            end = self.now()
            while scope := frame.innermost:
                scope.end, frame.innermost = scope.end or end, scope.parent
            if self._open.get(None) is frame:
                frame.end, frame.opener = end, None
                del self._open[None]
                self.finished += (frame,)

    def begin(self, frame: Frame, name: str, phase: str, entered: int, stream: Any = None) -> Scope:
        """Open a scope. The timer has had the thread since `entered`."""
        parent, device = frame.innermost, self._device
        if device.must_bracket:
            device.close_bracket()
        if self._nvtx:
            self._nvtx.push_range(name if name == phase else f"{phase}: {name}")
        scope = Scope(name, phase, parent, parent.depth + 1 if parent else 0, entered)
        scope.owner = scope if phase == "submit" and stream is not None else parent and parent.owner
        scope.stream = stream
        if phase == "submit" and device.must_bracket and scope.owner:
            device.open_bracket(scope.owner.stream)
        scope.start = start = self.now()
        scope.overhead = start - entered
        frame.innermost = scope
        frame.scopes += (scope,)
        return scope

    def end(self, frame: Frame, scope: Scope) -> None:
        device = self._device
        while not scope.end and frame.innermost and frame.innermost is not scope:
            self.end(frame, frame.innermost)
        if scope.end:
            return
        if device.must_bracket:
            device.close_bracket()
        if self._waits and scope.phase == "render" and not scope.owner:  # A render scope's kernels are part of drawing.
            device.wait_for_launches(scope.start, self._other_threads())
            self._waited_until = self.now()
        scope.end, frame.innermost = self.now(), (parent := scope.parent)
        if self._nvtx:
            self._nvtx.pop_range()
        if parent and parent.owner:
            if parent.phase == "submit" and device.must_bracket:
                device.open_bracket(parent.owner.stream)
                scope.overhead += self.now() - scope.end  # Opening the bracket is the timer's own time.
        elif self._waits and scope.owner:
            self.wait_for_launches(frame, scope.name)

    def wait_for_launches(self, frame: Frame, name: str) -> None:
        """Wait for the work that sync mode has not yet waited for."""
        device, since, entered, others = self._device, self._waited_until, self.now(), self._other_threads()
        if device.must_bracket:
            device.close_bracket()
        if device.has_launched(since, others):
            waiting = self.begin(frame, name, "wait", entered)
            try:
                device.wait_for_launches(since, others)
            finally:
                self.end(frame, waiting)
        self._waited_until = entered

    def drain(
        self,
        frame: Frame,
        name: str,
        entered: int,
        site: int = 0,
        array: Any = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> None:
        """Wait for the whole device, after calling `meanwhile`."""
        waiting = self.begin(frame, name, "wait", entered)
        waiting.site = site
        try:
            if meanwhile is not None:
                meanwhile()
            started = self.now()
            self._device.drain(array)
            self._waited_until = started
        finally:
            self.end(frame, waiting)

    def was_abandoned(self, frame: Frame, opener: FrameType) -> bool:
        """Whether a Ctrl-C ended the frame's `with` block without closing it, now that `opener` begins another."""
        if frame.thread != get_ident() or frame.opener is None:
            return False
        earlier, line = frame.opener
        caller: FrameType | None = opener
        while caller is not None and caller is not earlier:
            caller = caller.f_back
        is_helper = earlier.f_code.co_flags & _SUSPENDS or earlier.f_globals is vars(sys.modules["contextlib"])
        return (earlier is opener and line == opener.f_lasti) or (caller is None and not is_helper)


_SUSPENDS = 0x20 | 0x80 | 0x200  # These flags mark generators and coroutines, which leave the stack without ending.


def _nvtx_if_watched() -> Any:
    """The nvtx module, if it is installed and a profiler is listening."""
    try:
        import nvtx
    except ImportError:
        return None
    return None if type(nvtx.get_domain()).__name__ == "DummyDomain" else nvtx
