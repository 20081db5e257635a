"""Spans and frames that the host has finished and the device may not have."""

from collections import deque

from timing.clocks.protocol import Clock
from timing.frames import Frame, Scope, Span
from timing.overlap import Coverage

MOST_HELD = 100
"""Launches behind one gate. The shallowest queue that the driver offers takes 254."""
_STILL_QUEUED_NS = 300_000
_SAME_LEVEL = 0.95


class Backlog:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.frames: deque[Frame] = deque()
        self.spans: deque[Span] = deque()
        self.launched = 0
        """Queue slots filled so far, by the program and the timer."""
        self.retired = 0
        self.busy_until = 0
        """When the latest span that has been read ended."""
        self._latest_level = self._launched_at_poll = 0
        self._last_span: Span | None = None
        self._coverage: Coverage | None = None

    def poll(self) -> None:
        """Read the spans that have finished, oldest first. Never waits."""
        spans, read = self.spans, self._clock.read
        while spans and (timed := read(spans[0].start, spans[0].end)):
            span = spans.popleft()
            span.time, span.length = timed
            span.is_read = True
            span.frame.unread -= 1
            self.retired = span.launches
            if (finished := span.time + span.length) > self.busy_until:
                self.busy_until = finished
        if self.launched != self._launched_at_poll:  # a queue that is only draining says nothing of its depth
            self._launched_at_poll, self._latest_level = self.launched, self.launched - self.retired

    def unfinished(self) -> int:
        """How many frames the device had not finished at the last poll."""
        left = len(self.frames)
        for frame in self.frames:
            if frame.unread:
                break
            left -= 1
        return left

    def take_finished(self) -> list[Frame]:
        """The oldest frames whose device times are all known, with those added up."""
        finished = []
        while self.frames and not self.frames[0].unread:
            finished.append(frame := self.frames.popleft())
            self._add_up(frame)
        return finished

    def _add_up(self, frame: Frame) -> None:
        for span in frame.spans:
            if span.copied:
                frame.queued_copies += span.length
            elif span.has_work:
                frame.busy += self._new_busy_time(span)
                if not span.gated and span.closed > span.time and self._clock.counts_idle_time:
                    # Until the host had handed all of it over, the device may have been waiting for more.
                    frame.unsure += min(span.length, span.closed - span.time)
        for scope in frame.scopes:
            if (scope.stalled or scope.own_stalled) and self._queue_was_full(scope):
                scope.blocked = scope.stalled + scope.own_stalled
                scope.inner -= scope.own_stalled
                frame.overhead -= scope.own_stalled

    def _new_busy_time(self, span: Span) -> int:
        """The part of a span in which no span counted earlier was running."""
        if self._coverage is None:
            if self._last_span is None or self._last_span.lane is span.lane:  # one stream cannot overlap itself
                self._last_span = span
                return span.length
            self._coverage = Coverage()
            self._coverage.add(*self._last_span.interval)
        return self._coverage.add(*span.interval)

    def _queue_was_full(self, scope: Scope) -> bool:
        """Whether a scope's slow launches met a full queue. Anything else is jitter on the host.

        They did if many launches were outstanding, if later submissions got no more of them in, and
        if the device was still behind afterwards.
        """
        if not scope.spans:
            return False
        # A gate makes launches pile up without filling the queue.
        least = 2 * MOST_HELD if all(span.gated for span in scope.spans) else self._clock.shallowest_queue
        # The level is known only as of the last scope that finished, hence the allowance of one scope.
        if scope.level < max(least, _SAME_LEVEL * self._latest_level - scope.slots):
            return False
        return max(span.interval[1] - span.closed for span in scope.spans) >= _STILL_QUEUED_NS
