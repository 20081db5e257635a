"""One run of a recorder: numbers its frames, and sends their records to the journal and the screen."""

import gc
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from timing.bookkeeper import Bookkeeper
from timing.clocks.protocol import Clock
from timing.errors import CaptureError, DeviceError
from timing.frames import Frame
from timing.graphs.capture import Capture, find_capture
from timing.graphs.replays import Replays
from timing.graphs.sites import Owner
from timing.kernels import Collector, open_collector
from timing.log.conditions import Conditions
from timing.log.journal import Journal, first_record, outcome
from timing.log.run import Record
from timing.own_calls import own_calls
from timing.report.progress import Progress
from timing.sources.choice import sources_for
from timing.spans import Spans
from timing.timeline import Timeline
from timing.units import MS


class Session:
    def __init__(
        self,
        clock: Clock,
        settings: Record,
        logs: Sequence[str | os.PathLike[str] | None],
        progress: Progress | None,
        owner: Owner,
    ) -> None:
        self._journal = Journal(first_record(clock.describe(), settings), *logs)
        self.run, self.add, self.raise_log_failure = self._journal.run, self._journal.add, self._journal.raise_failure
        self.clock, self.now = clock, clock.now
        self.sync = settings["mode"] == "sync"
        self.latest: Record | None = None
        self._progress = progress
        self._max_in_flight = settings["max_in_flight"]
        self._first_frame = self._next_frame = settings["first_frame"]
        self._first_measured = self._next_frame + settings["warmup"]
        self._asides = 0
        self._measured_since = 0
        self._frame_lock = threading.Lock()
        self._replays = Replays(clock, owner)
        self.timeline = Timeline(Spans(clock, self.sync, self._replays), self.sync, self._emit)
        self._conditions = Conditions(self.run.header["device"])
        self.bookkeeper = Bookkeeper(self.timeline, self._conditions.note)
        self.kernels: Collector | None = None
        with ExitStack() as closing:
            closing.callback(self._conditions.close)
            closing.callback(clock.close)
            for source in sources_for(clock):
                source.attach(self.bookkeeper)
                closing.callback(source.detach, self.bookkeeper)
            if settings["kernels"]:
                self.kernels = open_collector(self.run.header["device"], self.bookkeeper)
                closing.callback(self.kernels.close)
                self._conditions.note(kernel_timing=self.kernels.source)
            self.add(self._conditions.record)
            gc.callbacks.append(self.bookkeeper.on_collection)
            closing.callback(gc.callbacks.remove, self.bookkeeper.on_collection)
            owner.open()
            closing.callback(owner.close)
            self._closing = closing.pop_all()
        self._origin = clock.now()

    def find_capture(self, device: Any, stream: Any) -> Capture | None:
        if hasattr(self.clock, "find_capture"):  # a stand-in that has graphs of its own
            return self.clock.find_capture()
        return find_capture(device, stream, self.bookkeeper.capturing)

    def log_interval(self, kind: str, start: int, end: int, length_key: str, **fields: object) -> None:
        times = {"start_ms": (start - self._origin) / MS, length_key: (end - start) / MS}
        self.add({"type": kind, **times, **fields})

    def _emit(self, frames: list[Frame]) -> None:
        records = [frame.record(self._origin) for frame in frames]
        self.add(*records)
        for record in records:
            if record["type"] == "frame":
                self.latest = record
                if self._progress:
                    self._progress.show(record)

    def _claim(self) -> None:
        if self._frame_lock.acquire(False):
            return
        if self.bookkeeper.own_timeline():
            raise RuntimeError("a frame cannot begin inside another frame or a scope; nest scopes instead")
        raise RuntimeError(
            "another thread has a frame or a scope of this recorder open. Open them on one thread at a time: "
            "what other threads launch meanwhile is timed too. Or give each thread its own recorder and stream."
        )

    def begin_frame(self) -> None:
        entered, timeline, index = self.now(), self.timeline, self._next_frame
        self._claim()
        try:
            if self.kernels and index == self._first_measured:
                with own_calls:
                    self.clock.drain()
                    self.kernels.collect()
                self._measured_since = entered = self.now()
            self._next_frame += 1
            frame = timeline.begin_frame(index, index < self._first_measured, entered)
            if timeline.untimed and index > self._first_frame:  # what came before the first frame was setting up
                frame.untimed = timeline.untimed
            timeline.untimed = 0
            if self._max_in_flight:
                timeline.limit_in_flight(self._max_in_flight)
        except BaseException:
            if timeline.frame is None:
                self._frame_lock.release()
            else:
                self.end_frame()
            raise

    def ensure_frame(self, entered: int) -> bool:
        """Begin an aside unless this thread has a frame open. True if it did."""
        timeline = self.timeline
        frame = timeline.frame
        if frame is not None and frame.thread == threading.get_ident():
            return False
        self._claim()
        aside = timeline.begin_frame(self._asides, False, entered)
        aside.kind = "aside"
        if self._next_frame == self._first_frame:  # a program with no frames has its asides for frames
            aside.untimed = timeline.untimed if self._asides else 0
            timeline.untimed = 0
        self._asides += 1
        return True

    def end_frame(self) -> None:
        try:
            if self.bookkeeper.cpu_busy.workers:  # another thread's kernel runs on into the next frame
                now = self.now()
                self.bookkeeper.book_cpu_work(self.bookkeeper.cpu_busy.take(now), now, now)
            if self._replays.cpu_replays:
                self._read_cpu_replays()
            self.timeline.end_frame()
            if self.kernels:
                self.kernels.collect()
        finally:
            self._frame_lock.release()

    def _read_cpu_replays(self) -> None:
        """This waits for the frame's end, since inside a submit scope its time would pass for the CPU's work."""
        start, timeline = self.now(), self.timeline
        assert timeline.frame is not None
        with timeline.spans.lock:
            self._replays.read_cpu_replays(timeline.frame)
        timeline.book_overhead(self.now() - start)

    def drain(self) -> None:
        spans, start = self.timeline.spans, self.now()
        if not spans.backlog.frames and self.run.records("drain"):
            return
        frames = 0
        try:
            frames = self.timeline.count_in_flight()
            self.timeline.finish_backlog()
        finally:
            if not self.sync:
                self.log_interval("drain", start, self.now() if frames else start, "wait_ms", frames=frames)

    def close(self, error: BaseException | None) -> None:
        """End the run, which `error` cut short unless it is None. The log is whole whatever happens here."""
        try:
            if self.timeline.frame is not None:
                self.timeline.end_frame()
            self.drain()
        except (DeviceError, CaptureError, KeyboardInterrupt) as late:
            if error is None:
                error = late
                raise
        finally:
            try:
                self._closing.close()
                if self.kernels:
                    for record in self.kernels.records(self._origin, self._measured_since):
                        self.add(record)
                self.add(*self._replays.missing_times(), self._conditions.record)
                self._journal.summarize({**outcome(error), "peak_memory_bytes": self.clock.peak_memory()})
            finally:
                self._journal.close()
                if self._progress:
                    self._progress.close()
        if error is None:
            self.raise_log_failure()
