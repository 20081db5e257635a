"""Hears what the sources report, and books each launch and each stall to its scope and its cause."""

from collections.abc import Callable
from threading import get_ident
from typing import Any

from timing.clocks.protocol import Lane
from timing.frames import Frame, Scope, Span
from timing.graphs.replays import CpuReplay, Replays
from timing.graphs.sites import any_scope_was_captured
from timing.overlap import BusyTime
from timing.sources.protocol import Call, Launch, Visibility
from timing.spans import SLOW_LAUNCH_NS, Spans
from timing.timeline import COPY, Timeline

_TIGHT_POLLING_NS = 200_000


class Bookkeeper:
    """The `Listener` of a run. Device work is timed on any thread; host time is booked on the frame's own."""

    def __init__(self, timeline: Timeline, note_conditions: Callable[..., None]) -> None:
        self.timeline = timeline
        self.spans: Spans = timeline.spans
        self.clock: Any = self.spans.clock
        self.now = self.clock.now
        self.capturing: dict[int, int] = {}
        self.on_cpu_work: Callable[[str, int, int, int | None], None] | None = None
        self.rivals: tuple[Bookkeeper, ...] = ()
        """The other runs that are open in this process."""
        self.device_thread: int | None = None
        self.note_conditions = note_conditions
        self.cpu_busy = BusyTime()
        self._collecting_since = 0
        self._queued = self.clock.describe()["queued"]
        self._thread = get_ident()
        self.device_compile_time = 0
        self._last_poll: tuple[Frame | None, int, int] = (None, 0, 0)
        self._polling: Scope | None = None

    @property
    def may_be_capturing(self) -> bool:
        """A source that sees every call has heard each capture begin, which saves asking the driver."""
        return bool(self.capturing or self.spans.visibility.unseen)

    def timeline_for_work(self) -> Timeline:
        """The timeline that gets the work which this thread launches."""
        return self.timeline

    def own_timeline(self) -> Timeline | None:
        """The timeline that has a frame open on this thread, if one has."""
        frame = self.timeline.frame
        return self.timeline if frame is not None and frame.thread == get_ident() else None

    def claim_on_this_thread(self) -> int:
        """3 if this thread has its frame open, 2 if it has no frame and this thread opened it, and otherwise 1."""
        if self.own_timeline():
            return 3
        return 2 if self.timeline.frame is None and self._thread == get_ident() else 1

    def set_visibility(self, visibility: Visibility) -> None:
        with self.spans.lock:
            self.spans.cut()
            self.spans.visibility = visibility
            self.capturing.clear()
        self.note_conditions(source=visibility.source, unseen=visibility.unseen)

    def before_launch(self, lane: Lane, kind: Launch, copied: int = 0) -> Span | None:
        spans = self.spans
        if spans.is_reentered():
            return None
        if self.rivals:
            self._tell_rivals(lane)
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
                if kind is Launch.GRAPH:
                    span.has_graph = True
            return span

    def add_rival(self, rival: "Bookkeeper") -> None:
        self.rivals += (rival,)

    def remove_rival(self, rival: "Bookkeeper") -> None:
        self.rivals = tuple(other for other in self.rivals if other is not rival)

    def _tell_rivals(self, lane: Lane | None) -> None:
        """A launch that this listener hears is missing from the others' frames, or lands between their marks."""
        for rival in self.rivals:
            if rival.own_timeline():
                rival.note_conditions(rival="a recorder that was opened inside this run timed some of its launches")
            elif lane and any(lane.is_same_stream(other) for other in tuple(rival.spans.open)):
                rival.note_conditions(rival="another recorder launched on the same stream; give each thread its own")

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
                timeline.drawing_launches += 1
                return None  # drawing's own kernels are part of drawing
            span = spans.open.get(lane)
            if span is not None and not (copied or span.copied):
                return span
        if kind is Launch.BUILD or spans.gate_is_full:
            spans.cut()
        return timeline.begin_span(lane, kind is not Launch.BUILD, copied)

    def after_launch(self, span: Span, entered: int, start: int, end: int, usual: int, slots: int = 1) -> None:
        with self.spans.lock:
            self.spans.launch_returned(span, end, True, slots)
        if timeline := self.own_timeline():
            if self.spans.visibility.ungated == "launches block":
                self._book_wait(timeline, start, end)
            elif end - start > SLOW_LAUNCH_NS + 2 * usual and timeline.submits and timeline.stack[-1].phase == "submit":
                timeline.submits[-1].stalled += end - start - usual
            timeline.book_overhead(start - entered + self.now() - end)
            if span.end_requested:
                timeline.resume()

    def after_event(self, span: Span, entered: int, is_timer: bool) -> None:
        with self.spans.lock:
            self.spans.launch_returned(span, 0, False)
            if is_timer and span.lane not in span.scope.timed_lanes:
                span.scope.timed_lanes += (span.lane,)
        if timeline := self.own_timeline():
            timeline.book_overhead(self.now() - entered)

    def before_call(self, call: Call, lane: Lane | None = None) -> None:
        spans = self.spans
        if spans.is_reentered() or get_ident() == self.device_thread:
            return
        for rival in self.rivals:
            rival.end_spans()
        with spans.lock:
            spans.cut()
            if call is not Call.POLL:
                spans.waiting[get_ident()] = lane

    def after_call(self, call: Call, entered: int, start: int, end: int, nbytes: int = 0) -> None:
        if self.spans.is_reentered():
            return
        if get_ident() == self.device_thread:  # the host may hold the lock while it waits for this very thread
            self.device_compile_time += end - start
            self._book_other_thread(self.timeline, call, start, end, nbytes)
            return
        with self.spans.lock:
            self.spans.waiting.pop(get_ident(), None)
            if call in (Call.SYNC, Call.MAY_WAIT, Call.POLL):  # seeing work end at once keeps the two clocks aligned
                self.spans.backlog.poll()
            timeline = self.own_timeline()
            if timeline is None:
                self._book_other_thread(self.timeline_for_work(), call, start, end, nbytes)
                return
        if call in (Call.SYNC, Call.MAY_WAIT):
            timeline.drawing_launches = 0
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
            timeline.book_overhead(start - entered + self.now() - end)
        timeline.resume()

    def _book_wait(self, timeline: Timeline, start: int, end: int) -> Scope | None:
        # A render scope in sync mode begins on an idle device, so it can wait only for its own work.
        if timeline.stack and timeline.stack[-1].phase == "render" and self.spans.gated:
            return None
        if timeline.stack and timeline.stack[-1].phase == "wait":  # all its time is counted already
            return None
        waiting = timeline.add("synchronize", "wait", start, end)
        waiting.hidden = self.hides_waits(timeline)
        return waiting

    def hides_waits(self, timeline: Timeline) -> bool:
        """Whether a wait made now would pass for submission."""
        return bool(timeline.submits) and not timeline.is_submitting_paused

    def _book_poll(self, timeline: Timeline, start: int, end: int) -> None:
        """Asking again and again, with nothing in between, is waiting for as long as the device has work."""
        frame, launched, last_end = self._last_poll
        assert timeline.frame is not None
        self._last_poll = timeline.frame, self.spans.backlog.slots_filled, end
        scopes, polling = timeline.frame.scopes, self._polling
        launched_since = frame is not timeline.frame or launched != self.spans.backlog.slots_filled
        scope_since = any(max(scope.start, scope.end) > last_end for scope in scopes[-2:])
        was_idle = not self.spans.backlog.spans and self.spans.backlog.busy_until < last_end
        if launched_since or scope_since or was_idle or start - last_end > _TIGHT_POLLING_NS:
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
        if timeline.stack and timeline.stack[-1].phase in ("execute", "communicate"):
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
            if scope := timeline.innermost:  # no more than the scope has left, after what is booked already
                start = max(start, scope.start + scope.inner + scope.executed)
            self._book_compile(timeline, min(start, end), end)

    def before_cpu_work(self) -> int:
        if self.rivals:
            self._tell_rivals(None)
        if any_scope_was_captured() and (replays := self._cpu_replays()):
            with self.spans.lock:
                replays.before_cpu_replay()
        self.cpu_busy.begin(start := self.now())
        return start

    def after_cpu_work(self, name: str, start: int, end: int, nbytes: int | None) -> None:
        if self.on_cpu_work:
            self.on_cpu_work(name, start, end, nbytes)
        self.book_cpu_work(self.cpu_busy.take(end, finished=True), start, end)
        if name == "graph" and any_scope_was_captured() and self.timeline.frame and (replays := self._cpu_replays()):
            replays.cpu_replays.append(CpuReplay(start, end, self.timeline.innermost))

    def _cpu_replays(self) -> Replays | None:
        """Behind a queue, the spans tell replays apart instead."""
        return None if self._queued else self.spans.replays

    def book_cpu_work(self, length: int, start: int, end: int) -> None:
        """`length` is the part of the time from `start` to `end` that has not been booked yet."""
        frame, innermost = self.timeline.frame, self.timeline.innermost
        if self._queued:
            return
        if frame is None:
            self.timeline.untimed += 1
            return
        length = max(0, min(length, end - frame.start))
        if innermost is None:
            frame.executed += length
        elif innermost.phase == "execute":  # all its time is counted already
            innermost.executed += length
        elif innermost.phase in ("other", "communicate"):
            frame.executed += length
            innermost.executed += length

    def on_collection(self, stage: str, info: dict[str, int]) -> None:
        """For `gc.callbacks`."""
        if stage == "start":
            self._collecting_since = self.now()
        elif (frame := self.timeline_for_work().frame) is not None and self._collecting_since >= frame.start:
            frame.gc_time += self.now() - self._collecting_since

    def end_spans(self) -> None:
        if not self.spans.is_reentered():
            with self.spans.lock:
                self.spans.cut()

    def tick(self) -> None:
        with self.spans.lock:
            self.spans.cut_if_quiet()

    def recover(self) -> None:
        with self.spans.lock:
            self.spans.abandon_calls()
