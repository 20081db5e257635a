"""One thread's time, as frames and the scopes inside them."""

import threading
from collections.abc import Callable
from typing import Any

from timing.clocks.protocol import Lane
from timing.frames import Frame, Scope, Span
from timing.spans import Spans

OUTSIDE_SCOPES = "outside scopes"
COPY = "copy to host"
_BATCH_NS = 500_000
_NOT_SUBMITTING = ("communicate", "wait")


class Timeline:
    """Opens and closes frames and scopes, and hands each frame to `emit` once its device times are known."""

    def __init__(self, spans: Spans, sync: bool, emit: Callable[[list[Frame]], None]) -> None:
        self.spans = spans
        self.now = spans.now
        self.frame: Frame | None = None
        self.stack: list[Scope] = []
        self.submits: list[Scope] = []
        """The submit scopes on the stack. Other threads read this, so it changes only under the lock."""
        self.untimed = 0
        """Launches since the last frame ended."""
        self.drawing_launches = 0
        """Launches in a render scope that nothing has waited for yet."""
        self._sync = sync
        self._queued = spans.clock.describe()["queued"]
        self._emit = emit
        self._outside_scope: Scope | None = None
        self._not_waited_for: list[Span] = []
        self._last_end: int | None = None
        self._logging_time = self._flushed = 0
        # Very short frames cost less to write in batches. In async mode their records come late anyway.
        self._batch = _BATCH_NS if not sync and self._queued else -1
        self._nvtx = _nvtx_if_watched()

    @property
    def innermost(self) -> Scope | None:
        """The innermost open scope. Any thread may ask."""
        try:
            return self.stack[-1]
        except IndexError:
            return None

    @property
    def is_submitting_paused(self) -> bool:
        """Whether the host is communicating or waiting, so that the device may idle and no span may stay open."""
        scope = self.innermost
        return scope is not None and scope.phase in _NOT_SUBMITTING

    def begin_frame(self, index: int, warmup: bool, entered: int) -> Frame:
        # Writing the last frame out was work too, so it is charged to this one.
        start = entered - self._logging_time
        idle = 0 if self._last_end is None else start - self._last_end
        frame = self.frame = Frame(index, warmup, start, idle, threading.get_ident())
        frame.overhead = self.now() - start
        return frame

    def limit_in_flight(self, limit: int) -> None:
        """Wait until fewer than `limit` frames are unfinished."""
        spans, backlog = self.spans, self.spans.backlog
        if backlog.unfinished() < limit:
            return
        scope = self.begin("frames in flight", "wait")
        try:
            while backlog.unfinished() >= limit and backlog.spans:
                spans.clock.wait(backlog.spans[0].end)
                with spans.lock:
                    backlog.poll()
        finally:
            self.end(scope)

    def end_frame(self, then_wait: bool = True) -> None:
        """With `then_wait=False`, sync mode does not wait, and the gates stay closed."""
        frame, spans = self.frame, self.spans
        assert frame is not None
        try:
            while self.stack:
                self.end(self.stack[-1])
            if then_wait and (spans.open or self._not_waited_for):
                self.cut()
                self.wait_for_submitted(OUTSIDE_SCOPES)
        finally:
            entered = self.now()
            with spans.lock:
                self.frame = self._outside_scope = None
                self.submits.clear()  # an interrupt can leave one behind
                spans.backlog.frames.append(frame)
                frame.end = self._last_end = entered
                if spans.open:  # another thread has just launched
                    spans.end_all()
                spans.backlog.poll()
                frame.in_flight = spans.backlog.unfinished()
                if entered - self._flushed > self._batch:
                    self._flushed = entered
                    self.flush()
            self._logging_time = self.now() - entered

    def flush(self) -> None:
        with self.spans.lock:
            if finished := self.spans.backlog.take_finished():
                self._emit(finished)
            for frame in finished:
                frame.drop_spans()

    def count_in_flight(self) -> int:
        with self.spans.lock:
            self.spans.backlog.poll()
            return self.spans.backlog.unfinished()

    def finish_backlog(self) -> None:
        """Wait for the frames in flight, one by one, so that progress shows and Ctrl-C is heard."""
        spans, backlog = self.spans, self.spans.backlog
        with spans.lock:
            spans.abandon_calls()
        while backlog.frames:
            if backlog.spans:
                spans.clock.wait(backlog.spans[0].end)
            with spans.lock:
                backlog.poll()
                if not backlog.spans:  # an interrupt can leave a span that was counted and never ended
                    backlog.frames[0].unread = 0
                self.flush()

    def book_overhead(self, length: int) -> None:
        """Book time that this thread spent in the timer, so that the program is not blamed for it."""
        if self.frame is not None:
            self.frame.overhead += length
            if self.stack:
                self.stack[-1].inner += length

    def cut(self) -> None:
        start = self.now()
        with self.spans.lock:
            self.spans.cut()
        self.book_overhead(self.now() - start)

    def begin(self, name: str, phase: str) -> Scope:
        assert self.frame is not None
        if self.spans.open and not self.submits:  # work outside scopes
            self.cut()
        scope = Scope(name, phase, len(self.stack), self.now())
        self.frame.scopes.append(scope)
        self.stack.append(scope)
        if self._nvtx:
            self._nvtx.push_range(name if name == phase else f"{phase}: {name}")
        return scope

    def add(self, name: str, phase: str, start: int, end: int) -> Scope:
        """Add a scope that is already over."""
        assert self.frame is not None
        scope = Scope(name, phase, len(self.stack), start)
        scope.end = end
        self.frame.scopes.append(scope)
        if self.stack:
            self.stack[-1].inner += end - start
        return scope

    def end(self, scope: Scope, then_wait: bool = True) -> None:
        stack, submits = self.stack, self.submits
        if scope.end:
            return
        while stack[-1] is not scope:
            self.end(stack[-1])
        is_submit = bool(submits) and submits[-1] is scope
        try:
            if is_submit:
                self._end_submit(scope, then_wait)
            elif self.spans.open and not submits:
                self.cut()
            if self.drawing_launches and scope.phase == "render":
                self._finish_drawing()
        finally:
            scope.end = self.now()
            stack.pop()
            if self._nvtx:
                self._nvtx.pop_range()
            if stack:
                stack[-1].inner += scope.end - scope.start
        if scope.phase == "communicate":
            self._book_communication(scope)
        elif is_submit and submits:
            self.resume()
        elif is_submit and then_wait and self._not_waited_for:
            self.wait_for_submitted(scope.name)

    def begin_communicate(self, name: str, waiting: bool, entered: int) -> Scope:
        """Open a scope that holds none of the device's time, and whose own time is in no span."""
        assert self.frame is not None
        spans = self.spans
        if self.drawing_launches:
            self._finish_drawing()
        if self._sync and spans.visibility.unseen and self._queued:  # there may be work that no source has seen
            self.drain(name)
        elif spans.open or spans.held_lanes:
            self.cut()
        if self._not_waited_for:
            self.wait_for_submitted(name)
        self.frame.communicates = True
        scope = self.begin(name, "communicate")
        scope.waiting = waiting
        if not self._queued:  # the time that opening it took would otherwise pass for the CPU's kernels
            scope.start = entered
        return scope

    def _book_communication(self, scope: Scope) -> None:
        frame = self.frame
        assert frame is not None
        own = scope.end - scope.start - scope.inner - scope.executed
        if own < 0:  # another thread's kernel began before the scope did
            own = 0
        frame.communicated += own
        if scope.waiting:
            frame.rank_wait += own
        if scope.nbytes:
            frame.communicate_bytes += scope.nbytes
        for outer in self.stack:
            outer.communicated += own
        if self.submits:
            self.resume()

    def _finish_drawing(self) -> None:
        """A render scope has not waited for its own kernels, which the next wait would absorb."""
        assert self.frame is not None
        launches, self.drawing_launches = self.drawing_launches, 0
        if self._sync:
            self.spans.clock.drain()
        else:
            self.frame.untimed += launches

    def begin_submit(self, name: str, lane: Lane | None, entered: int) -> Scope:
        """Open a scope that owns the launches made inside it. `lane` is where they are expected."""
        spans = self.spans
        with spans.lock:
            if spans.open:
                spans.end_all()
            self.book_overhead(self.now() - entered)
            scope = self.begin(name, "submit")
            scope.lane, scope.slots_before, scope.nested = lane, spans.backlog.slots_filled, bool(self.submits)
            self.submits.append(scope)
        if spans.visibility.unseen:
            self.resume()
        return scope

    def _end_submit(self, scope: Scope, release: bool) -> None:
        start, spans, backlog = self.now(), self.spans, self.spans.backlog
        with spans.lock:
            self.submits.pop()
            try:
                spans.end_all()
            finally:
                if spans.held_lanes and release and not self.submits:
                    spans.release()
            if scope.pauses:
                spans.forget_pause_if_absent(scope, start)
            if scope.stalled or scope.own_stalled:
                backlog.poll()  # the queue may have emptied since the last look
                scope.slots, scope.queue_length = (
                    backlog.slots_filled - scope.slots_before,
                    backlog.slots_filled - backlog.slots_freed,
                )
        self.book_overhead(self.now() - start)

    def wait_for_submitted(self, name: str) -> None:
        """Wait for the work that sync mode has not yet waited for."""
        if submitted := self._not_waited_for:
            self._not_waited_for = []
            waiting = self.begin(name, "wait")
            try:
                self.spans.wait_for(submitted)
            finally:
                self.end(waiting)

    def _owner(self) -> Scope:
        """The scope that a launch made now belongs to."""
        if self.submits:
            return self.submits[-1]
        if self._outside_scope is None:
            self._outside_scope = self._instant(OUTSIDE_SCOPES, "other")
        return self._outside_scope

    def _instant(self, name: str, phase: str) -> Scope:
        """A scope with no host time, to hold device work."""
        assert self.frame is not None
        scope = Scope(name, phase, len(self.stack), self.now())
        scope.end = scope.start
        self.frame.scopes.append(scope)
        return scope

    def begin_span(self, lane: Lane, gate: bool = True, copied: int = 0) -> Span:
        """Begin timing a lane for the innermost submit scope. It needs the lock."""
        assert self.frame is not None
        owner = self._owner()
        span = self.spans.begin(lane, owner, self.frame, gate and bool(self.submits))
        span.ends_with_launch = self.is_submitting_paused
        for scope in self.submits or (owner,):
            scope.spans.append(span)
        if copied:
            span.copied = copied
            self.add_copy(copied).spans.append(span)
        if self._sync:
            self._not_waited_for.append(span)
        return span

    def add_copy(self, nbytes: int) -> Scope:
        """Book a copy to the host that this thread does not stop for."""
        scope = self._instant(COPY, "readback")
        scope.nbytes = nbytes
        return scope

    def resume(self) -> None:
        """Where launches can go unseen, time the innermost submit scope's lane from now on, launch or no launch."""
        spans = self.spans
        if (
            spans.visibility.unseen
            and self.submits
            and (lane := self.submits[-1].lane)
            and not self.is_submitting_paused
        ):
            start = self.now()
            with spans.lock:
                if lane not in spans.open and not spans.clock.is_capturing(lane):
                    self.begin_span(lane).has_work = True
            self.book_overhead(self.now() - start)

    def drain(self, name: str, array: Any = None, meanwhile: Callable[[], object] | None = None) -> None:
        """Wait for the whole device, after calling `meanwhile`. Call `resume` afterwards."""
        spans, start, thread = self.spans, self.now(), threading.get_ident()
        with spans.lock:
            spans.cut()
            if meanwhile is None:
                spans.waiting[thread] = None
            self._not_waited_for, self.drawing_launches = [], 0
        self.book_overhead(self.now() - start)
        hidden = not self._sync and not self.is_submitting_paused and any(scope.spans for scope in self.submits)
        waiting = self.begin(name, "wait")
        waiting.hidden = hidden
        try:
            if meanwhile is not None:
                meanwhile()
                with spans.lock:  # another thread may have launched, and closed a gate
                    spans.cut()
                    spans.waiting[thread] = None
            spans.clock.drain(array)
        finally:
            spans.waiting.pop(thread, None)
            self.end(waiting)


def _nvtx_if_watched() -> Any:
    """The nvtx module, if it is installed and a profiler is listening."""
    try:
        import nvtx
    except ImportError:
        return None
    return None if type(nvtx.get_domain()).__name__ == "DummyDomain" else nvtx
