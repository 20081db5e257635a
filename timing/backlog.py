"""Spans and frames that the host has finished and the device may not have."""

from collections import deque

from timing.clocks.protocol import Clock
from timing.frames import Frame, Scope, Span
from timing.graphs.replays import Replays
from timing.overlap import Coverage

MOST_BEHIND_GATE = 100
"""Queue slots behind one gate. The shallowest queue that the driver offers takes 254."""
_STILL_QUEUED_NS = 300_000
_SAME_LENGTH = 0.95


class Backlog:
    def __init__(self, clock: Clock, replays: Replays | None) -> None:
        self._clock, self._replays = clock, replays
        self.frames: deque[Frame] = deque()
        self.spans: deque[Span] = deque()
        self.slots_filled = 0
        """Queue slots filled so far, by the program and the timer."""
        self.slots_freed = 0
        self.busy_until = 0
        """When the latest span that has been read ended."""
        self._latest_length = self._filled_at_poll = 0
        self._coverage = Coverage()

    def poll(self) -> None:
        """Read the spans that have finished, oldest first. Never waits."""
        spans, read = self.spans, self._clock.read
        while spans and (timed := read(spans[0].start, spans[0].end)):
            span = spans.popleft()
            span.device_start, span.length = timed
            span.is_read = True
            if span.bracket and self._replays:
                self._replays.read_span(span)
            span.frame.unread -= 1
            self.slots_freed = span.slots_at_end
            if (finished := span.device_start + span.length) > self.busy_until:
                self.busy_until = finished
        if self.slots_filled != self._filled_at_poll:  # a queue that is only draining says nothing of its depth
            self._filled_at_poll, self._latest_length = self.slots_filled, self.slots_filled - self.slots_freed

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
                frame.busy += self._coverage.add(span.device_start, span.device_start + span.length)
                if not span.gated and span.end_marked_at > span.device_start and self._clock.counts_idle_time:
                    # Until the host had handed all of it over, the device may have been waiting for more.
                    frame.unsure += min(span.length, span.end_marked_at - span.device_start)
        for scope in frame.scopes:
            if (scope.stalled or scope.own_stalled) and self._queue_was_full(scope):
                scope.blocked = scope.stalled + scope.own_stalled
                scope.inner -= scope.own_stalled
                frame.overhead -= scope.own_stalled

    def _queue_was_full(self, scope: Scope) -> bool:
        """Whether a scope's slow launches met a full queue. Anything else is jitter on the host.

        They did if many launches were outstanding, if later submissions got no more of them in, and
        if the device was still behind afterwards.
        """
        if not scope.spans:
            return False
        least = self._clock.shallowest_queue
        if all(span.gated for span in scope.spans) and not self._clock.describe()["emulated"]:
            least = 2 * MOST_BEHIND_GATE  # a gate makes launches pile up without filling a real queue
        # The queue length is known only as of the last scope that finished, hence the allowance of one scope.
        if scope.queue_length < max(least, _SAME_LENGTH * self._latest_length - scope.slots):
            return False
        return max(span.interval[1] - span.end_marked_at for span in scope.spans) >= _STILL_QUEUED_NS
