"""Hears what the sources report, and books each launch and each stall to its scope and its cause."""

from collections import Counter
from collections.abc import Callable
from threading import get_ident
from typing import Any

from timing.clocks.protocol import Lane
from timing.frames import Frame, Scope, Span
from timing.sources.protocol import Call, Launch, Sight
from timing.spans import SLOW_LAUNCH_NS, Spans
from timing.timeline import COPY, Timeline

_TIGHT_POLLING_NS = 200_000


class Bookkeeper:
    """The `Listener` of a run. Device work is timed on any thread; host time is booked on the frame's own."""

    def __init__(self, timeline: Timeline, on_sight: Callable[[Sight], None]) -> None:
        self.timeline = timeline
        self.spans: Spans = timeline.spans
        self.clock: Any = self.spans.clock
        self.now = self.clock.now
        self.capturing: dict[int, int] = {}
        self.on_cpu_work: Callable[[str, int, int, int | None], None] | None = None
        self._on_sight = on_sight
        self._queued = self.clock.describe()["queued"]
        self._thread = get_ident()
        self._compile_times: Counter[int] = Counter()
        self._last_poll: tuple[Frame | None, int, int] = (None, 0, 0)
        self._polling: Scope | None = None

    @property
    def may_be_capturing(self) -> bool:
        """A source that sees every call has heard each capture begin, which saves asking the driver."""
        return bool(self.capturing or self.spans.sight.unseen)

    def timeline_for_work(self) -> Timeline:
        """The timeline that gets the work which this thread launches."""
        return self.timeline

    def own_timeline(self) -> Timeline | None:
        """The timeline that has a frame open on this thread, if one has."""
        frame = self.timeline.frame
        return self.timeline if frame is not None and frame.thread == get_ident() else None

    def owns_this_thread(self) -> bool:
        frame = self.timeline.frame
        return (self._thread if frame is None else frame.thread) == get_ident()

    def set_sight(self, sight: Sight) -> None:
        with self.spans.lock:
            self.spans.cut()
            self.spans.sight = sight
            self.capturing.clear()
        self._on_sight(sight)

    def before_launch(self, lane: Lane, kind: Launch, copied: int = 0) -> Span | None:
        spans = self.spans
        with spans.lock:
            timeline = self.timeline_for_work()
            span = spans.open.get(lane)
            if (
                span is None
                or copied
                or span.copied
                or kind is Launch.BUILD
                or not timeline.submits
                or span.scope is not timeline.submits[-1]
                or spans.gate_is_full
            ):
                span = self._span_for(timeline, lane, kind, copied)
            if span is not None:
                spans.launch_begins(span)
            return span

    def _span_for(self, timeline: Timeline, lane: Lane, kind: Launch, copied: int) -> Span | None:
        spans, frame = self.spans, timeline.frame
        if self.may_be_capturing and self.clock.is_capturing(lane):
            return None
        if kind is Launch.EVENT and not timeline.submits:
            return None
        if frame is None:
            timeline.untimed += 1
            return None
        if not timeline.submits:
            stack = timeline.stack
            if stack and stack[-1].phase == "render" and frame.thread == get_ident():
                return None  # drawing's own kernels are part of drawing
            span = spans.open.get(lane)
            if span is not None and not (copied or span.copied):
                return span
        if kind is Launch.BUILD or spans.gate_is_full:
            spans.cut()
        return timeline.begin_span(lane, kind is not Launch.BUILD, copied)

    def after_launch(self, span: Span, entered: int, start: int, end: int, usual: int) -> None:
        with self.spans.lock:
            self.spans.launch_returned(span, end)
        if timeline := self.own_timeline():
            if self.spans.sight.ungated == "launches block":
                self._book_wait(timeline, start, end)
            elif end - start > SLOW_LAUNCH_NS + 2 * usual and timeline.submits and timeline.stack[-1].phase == "submit":
                timeline.submits[-1].stalled += end - start - usual
            timeline.spend(start - entered + self.now() - end)
            if span.closing:
                timeline.resume()

    def after_event(self, span: Span, entered: int, is_timer: bool) -> None:
        with self.spans.lock:
            self.spans.launch_returned(span, 0)
            if is_timer and span.lane not in span.scope.timed_lanes:
                span.scope.timed_lanes += (span.lane,)
        if timeline := self.own_timeline():
            timeline.spend(self.now() - entered)

    def before_call(self, call: Call, lane: Lane | None = None) -> None:
        spans = self.spans
        with spans.lock:
            spans.cut()
            if call is not Call.POLL:
                spans.waiting[get_ident()] = lane

    def after_call(self, call: Call, entered: int, start: int, end: int, nbytes: int = 0) -> None:
        with self.spans.lock:
            self.spans.waiting.pop(get_ident(), None)
            if call is Call.COMPILE:
                self._compile_times[get_ident()] += end - start
            elif call in (Call.SYNC, Call.MAY_WAIT):  # seeing work end at once keeps the two clocks aligned
                self.spans.backlog.poll()
            timeline = self.own_timeline()
            if timeline is None:
                self._book_other_thread(self.timeline_for_work(), call, start, end, nbytes)
                return
        if call is Call.SYNC:
            self._book_wait(timeline, start, end)
            for scope in timeline.submits:
                scope.timed_lanes = ()
        elif call is Call.MAY_WAIT and self.spans.backlog.busy_until > start:  # only while the device had work
            self._book_wait(timeline, start, min(end, self.spans.backlog.busy_until))
        elif call is Call.POLL:
            self._book_poll(timeline, entered, end)
        elif call is Call.READBACK:
            timeline.add(COPY, "readback", start, end).nbytes = nbytes
        elif call is Call.COMPILE:
            self._book_compile(timeline, start, end)
        if call is not Call.POLL:
            timeline.spend(start - entered + self.now() - end)
        timeline.resume()

    def _book_wait(self, timeline: Timeline, start: int, end: int) -> Scope | None:
        # A render scope in sync mode begins on an idle device, so it can wait only for its own work.
        if timeline.stack and timeline.stack[-1].phase == "render" and self.spans.gated:
            return None
        waiting = timeline.add("synchronize", "wait", start, end)
        waiting.hidden = self.hides_waits(timeline)
        return waiting

    def hides_waits(self, timeline: Timeline) -> bool:
        """Whether a wait made now would pass for submission."""
        return bool(timeline.submits)

    def _book_poll(self, timeline: Timeline, start: int, end: int) -> None:
        """Asking again and again, with nothing in between, is waiting."""
        frame, launched, last_end = self._last_poll
        assert timeline.frame is not None
        self._last_poll = timeline.frame, self.spans.backlog.launched, end
        scopes, polling = timeline.frame.scopes, self._polling
        launched_since = frame is not timeline.frame or launched != self.spans.backlog.launched
        scope_since = any(max(scope.start, scope.end) > last_end for scope in scopes[-2:])
        if launched_since or scope_since or start - last_end > _TIGHT_POLLING_NS:
            self._polling = None
        elif polling is not None:
            polling.end = end
            if timeline.stack:
                timeline.stack[-1].inner += end - last_end
        else:
            self._polling = self._book_wait(timeline, last_end, end)

    def _book_compile(self, timeline: Timeline, start: int, end: int) -> None:
        assert timeline.frame is not None
        timeline.frame.compiled += end - start
        if timeline.stack and timeline.stack[-1].phase == "execute":
            for scope in timeline.stack:
                scope.compiled += end - start
            timeline.add("compile", "other", start, end)

    def _book_other_thread(self, timeline: Timeline, call: Call, start: int, end: int, nbytes: int) -> None:
        """This thread's time is in no phase, but it can explain the time of the thread that has the frame."""
        frame = timeline.frame
        if frame is None:
            return
        start = max(start, frame.start)
        if call is Call.SYNC:
            frame.thread_wait += end - start
        elif call is Call.READBACK:
            timeline.add_copy(nbytes)
            frame.queued_copies += end - start
        elif call is Call.COMPILE:
            for scope in timeline.stack[-1:]:  # no more than the scope has left, after what is booked already
                start = max(start, scope.start + scope.inner + scope.executed)
            self._book_compile(timeline, min(start, end), end)

    def ran(self, name: str, start: int, end: int, nbytes: int | None) -> None:
        if self.on_cpu_work:
            self.on_cpu_work(name, start, end, nbytes)
        frame, innermost = self.timeline.frame, self.timeline.stack[-1:]
        if self._queued or frame is None:
            return
        length = end - max(start, frame.start)
        if not innermost:
            frame.executed += length
        elif innermost[0].phase == "execute":  # all its time is counted already
            innermost[0].executed += length
        elif innermost[0].phase == "other":
            frame.executed += length
            innermost[0].executed += length

    def compile_time(self) -> int:
        return self._compile_times[get_ident()]

    def stand_back(self) -> None:
        with self.spans.lock:
            self.spans.cut()

    def tick(self) -> None:
        with self.spans.lock:
            self.spans.cut_if_quiet()

    def recover(self) -> None:
        with self.spans.lock:
            self.spans.abandon_calls()
