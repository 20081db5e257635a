"""Frames that the host has finished and the device may not have."""

from collections import deque
from collections.abc import Iterator

from timing.clocks.protocol import Clock
from timing.frames import Frame, Span


class Backlog:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.frames: deque[Frame] = deque()
        self.spans: deque[Span] = deque()
        self.launched = 0
        self.retired = 0
        self.latest_level = 0

    def poll(self) -> None:
        """Read the spans that have finished, oldest first. Never waits."""
        spans, read = self.spans, self._clock.read
        while spans:
            span = spans[0]
            timed = read(span.start, span.end)
            if timed is None:
                return
            span.time, span.length = timed
            self.retired = span.launches
            spans.popleft()

    def unfinished(self) -> int:
        """How many frames the device had not finished at the last poll."""
        if not self.spans:
            return 0
        for done, frame in enumerate(self.frames):
            if not _is_read(frame):
                return len(self.frames) - done
        return 0

    def wait_for(self, frame: Frame) -> None:
        for span in frame.spans:
            if span.time is None:
                self._clock.wait(span.end)
        self.poll()

    def finished(self) -> Iterator[Frame]:
        """Take the leading frames whose device times are all known."""
        frames = self.frames
        while frames and _is_read(frames[0]):
            frame = frames.popleft()
            for scope in frame.scopes:
                if scope.stalled:
                    scope.judge_stall(self._clock.shallowest_queue, self.latest_level)
            yield frame


def _is_read(frame: Frame) -> bool:
    return not frame.spans or frame.spans[-1].time is not None
