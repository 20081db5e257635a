"""Puts marks around the program's device work, and gates in front of it.

A span begins at a launch and ends at a *cut*: the end of a scope, or any call that could wait for the
device. A cut also opens the gates, so the program never waits behind one. The next launch begins a
new span behind a new gate, so the host's time in between is never counted as the device's.
"""

import threading
from collections import Counter, defaultdict

from timing.backlog import MOST_BEHIND_GATE, Backlog
from timing.clocks.protocol import GATE_TIMEOUT_NS, Clock, Lane
from timing.frames import Frame, Scope, Span
from timing.graphs.replays import Replays
from timing.graphs.sites import any_scope_was_captured
from timing.sources.protocol import Visibility

SLOW_LAUNCH_NS = 50_000
_QUIET_NS = 30_000_000  # after this long with no launch, the host is doing something else
_UNGATED_PAUSE_NS = 200_000
_MOST_PAUSES = 256  # remembered for one scope name, and also the most names
_MOST_UNREAD = 256
_MOST_TIMEOUTS = 2


class Spans:
    """Shared by all threads. Every method but `wait_for` and `is_reentered` needs `lock`."""

    def __init__(self, clock: Clock, gated: bool, replays: Replays | None = None) -> None:
        """Without `replays`, scopes inside graphs are not read."""
        self.clock = clock
        self.now = clock.now
        self.backlog = Backlog(clock, replays)
        self.replays = replays
        self.lock = threading.RLock()
        self.visibility = Visibility("the host's clock")
        self.open: dict[Lane, Span] = {}
        self.held_lanes: set[Lane] = set()
        self.waiting: dict[int, Lane | None] = {}
        """The threads that are waiting for the device, and the lane that each waits for, if only one."""
        self.gated = gated
        self._closing: list[Span] = []
        self._held_spans: list[Span] = []
        self._held_since = self._slots_before_gate = self._last_launch = 0
        self._quickest_mark = SLOW_LAUNCH_NS
        self._pauses: defaultdict[str, set[int]] = defaultdict(set)
        self._timeouts: Counter[str] = Counter()

    def is_reentered(self) -> bool:
        """Whether a finalizer or a signal handler has made a call in the middle of this thread's own work here.

        Such a call must leave the spans alone. It may wait for the device, so the gates open.
        """
        if not self.lock._is_owned():  # type: ignore[attr-defined]  # `threading.Condition` relies on it too
            return False
        self.clock.release()
        return True

    @property
    def gate_is_full(self) -> bool:
        """Whether many more launches would fill the queue, which cannot empty behind a gate."""
        return bool(self.held_lanes) and self.backlog.slots_filled - self._slots_before_gate >= MOST_BEHIND_GATE

    def begin(self, lane: Lane, scope: Scope, frame: Frame, gate: bool) -> Span:
        backlog, start = self.backlog, self.now()
        if lane in self.open:
            self.end(self.open[lane])
        if len(backlog.spans) > _MOST_UNREAD:
            backlog.poll()
        if gate and self.gated and lane not in self.held_lanes:
            if obstacle := self._obstacle_to_gating(lane, scope):
                scope.ungated = obstacle
            else:
                if not self.held_lanes:
                    self._held_since, self._slots_before_gate = start, backlog.slots_filled
                self.held_lanes.add(lane)
                self.clock.hold(lane)
                backlog.slots_filled += 1
        bracket = self.replays.open_bracket(lane) if self.replays and any_scope_was_captured() else 0
        span = self.open[lane] = Span(lane, self.clock.mark(lane), lane in self.held_lanes, scope, frame)
        if bracket and self.replays:
            span.bracket = bracket
            self.replays.expect(span)
            backlog.slots_filled += 2
        if span.gated:
            self._held_spans.append(span)
        frame.spans.append(span)
        frame.unread += 1
        if scope.name in self._pauses:
            scope.pauses = self._pauses[scope.name]
            self.forget_pause_if_absent(scope, start)
        self._last_launch = self._count_mark(span, start)
        return span

    def _obstacle_to_gating(self, lane: Lane, scope: Scope) -> str | None:
        if self.visibility.ungated:
            return self.visibility.ungated
        if self._timeouts and self._timeouts[scope.name] >= _MOST_TIMEOUTS:
            return "timed out"
        if lane in scope.timed_lanes:  # the gate would stand between two of the program's own events
            return "own events"
        if self.waiting and any(awaited in (None, lane) for awaited in self.waiting.values()):
            return "another thread waits"
        return None

    def _count_mark(self, span: Span, start: int) -> int:
        self.backlog.slots_filled += 1
        end = self.now()
        if end - start < self._quickest_mark:
            self._quickest_mark = end - start
        elif end - start > SLOW_LAUNCH_NS and span.frame.thread == threading.get_ident():
            span.scope.own_stalled += end - start - self._quickest_mark
        return end

    def launch_begins(self, span: Span) -> None:
        span.launching += 1
        if span.has_work:
            self._notice_pause(span, self.now())

    def launch_returned(self, span: Span, end: int, is_work: bool, slots: int = 1) -> None:
        """What is not work is one of the program's own events."""
        scope = span.scope
        self.backlog.slots_filled += slots
        span.launching -= 1
        if is_work:
            span.has_work = True
            scope.launched += 1
            scope.last_launch = self._last_launch = end
        if span.end_requested:
            if not span.launching and span in self._closing:
                self._closing.remove(span)
                self._mark_end(span)
        elif span.lane.private or span.copied or span.ends_with_launch or (is_work and scope.launched in scope.pauses):
            self.cut()  # after a copy, the program may watch the memory and make no call that could be heard

    def _notice_pause(self, span: Span, now: int) -> None:
        """Remember where a scope's host paused, so that next time its span ends before the pause.

        A gate hides a short pause by itself. Where other libraries' launches are not seen, a pause
        may be no pause at all.
        """
        scope = span.scope
        limit = _QUIET_NS if span.gated else _UNGATED_PAUSE_NS
        if now - scope.last_launch > limit and span.has_work and not self.visibility.unseen:
            if len(self._pauses) > _MOST_PAUSES:  # names with numbers in them never come again
                self._pauses.clear()
            pauses = self._pauses[scope.name]
            if len(pauses) < _MOST_PAUSES:
                pauses.add(scope.launched)

    def forget_pause_if_absent(self, scope: Scope, now: int) -> None:
        """Without a gate, any hiccup passes for a pause. One that does not come again must not cost a span."""
        if not self.gated and now - scope.last_launch < _UNGATED_PAUSE_NS and scope.name in self._pauses:
            self._pauses[scope.name].discard(scope.launched)

    def end(self, span: Span) -> None:
        del self.open[span.lane]
        span.end_requested = True
        if span.launching:  # an end mark now could get into the queue ahead of that launch
            self._closing.append(span)
        else:
            self._mark_end(span)

    def _mark_end(self, span: Span) -> None:
        start = self.now()
        self._notice_pause(span, start)
        try:
            if not (span.lane.destroyed or (self.visibility.unseen and self.clock.is_capturing(span.lane))):
                span.end = self.clock.mark(span.lane)
        finally:
            if span.end is None:  # the device has failed, the stream is gone, or a capture has begun unseen
                span.has_work, span.copied = False, 0
                span.frame.unread -= 1
                span.frame.untimed += 1
        if span.end is not None:
            span.end_marked_at = self._count_mark(span, start)
            span.slots_at_end = self.backlog.slots_filled
            self.backlog.spans.append(span)
        if span.bracket and self.replays:
            self.replays.close_bracket(span)

    def end_all(self) -> None:
        while self.open:
            self.end(next(iter(self.open.values())))

    def release(self) -> None:
        """Open the gates."""
        if not self.held_lanes:
            return
        self.held_lanes.clear()
        held, self._held_spans = self._held_spans, []
        now, timed_out = self.now(), not self.clock.release()
        for span in held:
            if span.end is None:
                span.gated = False
            elif timed_out and span.end_marked_at > self._held_since + GATE_TIMEOUT_NS * 0.9:
                span.gated, span.scope.ungated = False, "timed out"
            elif not timed_out:
                span.released_at = now
        if timed_out and self.visibility.unseen:
            self._timeouts.update({span.scope.name for span in held})

    def cut(self) -> None:
        try:
            self.end_all()
        finally:
            self.release()

    def cut_if_quiet(self) -> None:
        """Let the device go if the host has stopped launching, or the gate is about to time out."""
        if (self.open or self.held_lanes) and not self.visibility.unseen:
            now = self.now()
            if now - self._last_launch > _QUIET_NS or (
                self.held_lanes and now - self._held_since > GATE_TIMEOUT_NS / 2
            ):
                self.cut()

    def abandon_calls(self) -> None:
        """End every span, without waiting to hear of calls in progress."""
        self.waiting.clear()
        for span in self.open.values():
            span.has_work |= bool(span.launching)
            span.launching = 0
        while self._closing:
            self._closing[-1].has_work = True
            self._mark_end(self._closing.pop())
        self.cut()

    def wait_for(self, spans: list[Span]) -> None:
        """Wait until the device has finished these spans, which must not be behind a gate."""
        awaited: list[Lane] = []
        for span in reversed(spans):
            if span.end is not None and not span.is_read and span.lane not in awaited:
                awaited.append(span.lane)
                self.clock.wait(span.end)
