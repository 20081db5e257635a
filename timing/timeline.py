"""The measuring itself: opens and closes frames and scopes, and books every stall to its cause."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from timing.backlog import Backlog
from timing.clocks.protocol import Call, Clock, Lane
from timing.frames import Frame, Scope, Span

_SLOW_LAUNCH_NS = 50_000
_USUAL_LAUNCH_NS = 10_000
_STRIKES = 2  # a scope whose gate runs out of patience this often in a row is not gated again


class Timeline:
    """Turns scopes into frames, and hands each to `emit` once its device times are known."""

    def __init__(self, clock: Clock, sync: bool, max_in_flight: int | None, emit: Callable[[Frame], None]):
        self.clock = clock
        self.now = clock.now
        self.backlog = Backlog(clock)
        self.frame: Frame | None = None
        self.stack: list[Scope] = []
        self.muted = False  # while true, driver calls are the recorder's own
        self._queued = clock.describe()["queued"]
        self._sync = sync
        # A render scope in sync mode begins on an idle device, so it can wait only for its own work.
        self._own_waits = ("wait", "readback", "render") if sync else ("wait", "readback")
        self._max_in_flight = max_in_flight
        self._emit = emit
        self._submits: list[Scope] = []
        self._holding: dict[Lane, None] = {}
        self._strikes: Counter[str] = Counter()
        self._last_end: int | None = None
        self._carried = self._marked = 0
        self._nvtx = _nvtx_if_watched()

    def begin_frame(self, index: int, warmup: bool) -> Frame:
        # Writing the last frame out was work too, so it is charged to this one.
        start = self.now() - self._carried
        frame = self.frame = Frame(index, warmup, start, 0 if self._last_end is None else start - self._last_end)
        backlog, limit = self.backlog, self._max_in_flight
        if limit is not None and backlog.unfinished() >= limit:
            scope = self.begin("frames in flight", "wait")
            try:
                while backlog.unfinished() >= limit:
                    backlog.wait_for(backlog.frames[-backlog.unfinished()])
            finally:
                self.end(scope)
        return frame

    def end_frame(self) -> None:
        frame, backlog = self.frame, self.backlog
        assert frame is not None
        while self.stack:
            self.end(self.stack[-1])
        self.frame = None
        backlog.frames.append(frame)
        frame.in_flight = backlog.unfinished()
        frame.end = self._last_end = self.now()
        self.flush()
        self._carried = self.now() - frame.end

    def trim_frame(self) -> None:
        """End the open frame where its last scope ended, leaving out whatever the program did afterwards."""
        frame, self.frame = self.frame, None
        if frame is not None and frame.scopes:
            self.backlog.frames.append(frame)
            frame.in_flight = self.backlog.unfinished()
            frame.end = max(scope.end for scope in frame.scopes)

    def flush(self) -> None:
        for frame in self.backlog.finished():
            self._emit(frame)

    def begin(self, name: str, phase: str) -> Scope:
        assert self.frame is not None
        scope = Scope(name, phase, len(self.stack), self.now())
        self.frame.scopes.append(scope)
        self.stack.append(scope)
        if self._nvtx:
            self._nvtx.push_range(name if name == phase else f"{phase}: {name}")
        return scope

    def end(self, scope: Scope) -> None:
        stack = self.stack
        if scope.end:
            return
        while stack[-1] is not scope:
            self.end(stack[-1])
        submits = self._submits
        try:
            if submits and submits[-1] is scope:
                submits.pop()
                self._close_spans(scope)
        finally:
            stack.pop()
            if self._nvtx:
                self._nvtx.pop_range()
            if scope.spans and not submits:
                self._open_gates(scope, None)
            scope.end = self.now()
            if stack:
                stack[-1].inner += scope.end - scope.start
        if scope.spans and not submits:
            self._settle(scope)

    def begin_submit(self, name: str, lane: Lane | None, lazy: str | None = None) -> Scope:
        """Open a submit scope. A lazy one times only launches that it sees, and has the phase `lazy` until then."""
        if lane is None and not lazy:
            return self.begin(name, "execute")
        scope = self.begin(name, lazy or "submit")
        scope.lane, scope.launched_before = lane, self.backlog.launched
        self._submits.append(scope)
        if lane is not None:
            self._open_spans(lane)
        return scope

    def _open_spans(self, lane: Lane) -> None:
        covered = False
        submits = self._submits
        for scope in submits:
            if lane not in scope.open:
                if self._sync and not covered and lane not in self._holding:
                    self._close_gate(lane)
                span = Span(lane, self._mark(scope, lane), lane in self._holding, covered)
                scope.open[lane] = span
                scope.spans.append(span)
                if scope.phase == "other":
                    scope.phase = "submit"
            covered = True

    def _mark(self, scope: Scope, lane: Lane) -> Any:
        start = self.now()
        mark = self.clock.mark(lane)
        self.backlog.launched += 1
        self._marked = self.now()
        if (length := self._marked - start) > _SLOW_LAUNCH_NS:
            scope.stalled += length - _USUAL_LAUNCH_NS
        return mark

    def _close_spans(self, scope: Scope, only: Lane | None = None) -> None:
        assert self.frame is not None
        backlog = self.backlog
        for lane in [only] if only else list(scope.open):
            span = scope.open.pop(lane)
            try:
                span.end = self._mark(scope, lane)
            except BaseException:
                scope.spans.remove(span)
                raise
            span.closed, span.launches = self._marked, backlog.launched
            self.frame.spans.append(span)
            backlog.spans.append(span)
        if scope.stalled:
            backlog.poll()  # the queue may have emptied since the last look
        scope.launches = backlog.launched - scope.launched_before
        scope.level = backlog.latest_level = backlog.launched - backlog.retired

    def _close_gate(self, lane: Lane) -> None:
        outermost = self._submits[0]
        if outermost.ungated:
            return
        if self._strikes[outermost.name] >= _STRIKES:
            outermost.ungated = "timed out"
            return
        self.muted = True
        try:
            if self.clock.hold(lane):
                self._holding[lane] = None
            else:
                outermost.ungated = "launches block"
        finally:
            self.muted = False

    def _open_gates(self, outermost: Scope, cause: str | None) -> None:
        """Let the device go. With a `cause` the scope is not over, so its `execute` may hold host gaps."""
        if not self._holding:
            return
        self._holding.clear()
        if self.clock.release():
            self._strikes.pop(outermost.name, None)
        else:
            self._strikes[outermost.name] += 1
            cause = "timed out"
        if cause and self.frame:
            outermost.ungated = cause
            for scope in self.frame.scopes:
                if scope.start >= outermost.start:
                    for span in scope.spans:
                        span.gated = False

    def _settle(self, scope: Scope) -> None:
        if self._sync:
            waiting = self.begin(scope.name, "wait")
            try:
                for span in self.backlog.spans:
                    self.clock.wait(span.end)
            finally:
                self.end(waiting)
        self.backlog.poll()

    def drain(self, name: str, array: Any = None, wait: Callable[[], object] | None = None) -> None:
        """Wait for the device, by `wait` if given. Open submit scopes stop measuring until `resume`."""
        wait = wait or (lambda: self.clock.drain(array))
        if not self._queued:
            wait()
            return
        for scope in reversed(self._submits):
            self._close_spans(scope)
        if self._submits:
            self._open_gates(self._submits[0], None)
        waiting = self.begin(name, "wait")
        waiting.hidden = bool(self._submits) and not self._sync and any(s.spans for s in self._submits)
        try:
            wait()
        finally:
            self.end(waiting)
        self.backlog.poll()

    @contextmanager
    def unheard(self) -> Iterator[None]:
        """Driver calls made inside this are the recorder's own."""
        was, self.muted = self.muted, True
        try:
            yield
        finally:
            self.muted = was

    def resume(self) -> None:
        for scope in self._submits:
            if scope.lane is not None:
                self._open_spans(scope.lane)

    def before_call(self, call: Call, lane: Lane | None) -> None:
        if self.muted:
            return
        submits = self._submits
        if call is not Call.LAUNCH:
            if submits:
                self._open_gates(submits[0], "synchronized" if call is Call.SYNC else "compiled")
        elif lane is not None:
            if not submits:
                if self.frame is not None and not (self.stack and self.stack[-1].phase == "render"):
                    self.frame.untimed += 1
            elif lane not in submits[-1].open:
                self._open_spans(lane)

    def after_call(self, call: Call, start: int, end: int, usual: int = _USUAL_LAUNCH_NS) -> None:
        if self.muted or self.frame is None:
            return
        stack = self.stack
        if call is Call.LAUNCH:
            self.backlog.launched += 1
            if end - start > _SLOW_LAUNCH_NS + 2 * usual and stack and stack[-1].phase == "submit":
                self._submits[-1].stalled += end - start - usual
        elif call is Call.RUN:
            self.frame.executed += end - start
            for scope in self._submits:
                scope.executed += end - start
            if stack:
                stack[-1].inner += end - start
        elif call is Call.COMPILE:
            if stack:
                stack[-1].compiled += end - start
        elif not stack or stack[-1].phase not in self._own_waits:
            self._book_wait(start, end)

    def _book_wait(self, start: int, end: int) -> None:
        assert self.frame is not None
        waiting = Scope("synchronize", "wait", len(self.stack), start)
        waiting.end, waiting.hidden = end, bool(self._submits)
        self.frame.scopes.append(waiting)
        if self.stack:
            self.stack[-1].inner += end - start

    def lane_closing(self, lane: Lane) -> None:
        for scope in reversed(self._submits):
            if lane in scope.open:
                self._close_spans(scope, lane)


def _nvtx_if_watched() -> Any:
    """The nvtx module, if it is installed and a profiler is listening."""
    try:
        import nvtx
    except ImportError:
        return None
    return None if type(nvtx.get_domain()).__name__ == "DummyDomain" else nvtx
