"""One recorded run: numbers its frames, and sends their records to the log, the statistics and the screen."""

import gc
import os
from dataclasses import asdict
from datetime import UTC, datetime

from timing.analysis.summary import summarize
from timing.clocks.protocol import Clock
from timing.errors import CaptureError, DeviceError
from timing.frames import MS, Frame
from timing.kernels import open_collector
from timing.log.conditions import Conditions
from timing.log.machine import describe_machine
from timing.log.run import FORMAT, Record, Run
from timing.log.writer import LogWriter, encode
from timing.report.progress import Progress
from timing.timeline import Timeline


class Session:
    def __init__(
        self, clock: Clock, settings: Record, log: str | os.PathLike[str] | None, progress: Progress | None
    ) -> None:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"type": "run", "format": FORMAT, **clock.describe(), **settings, "started": started}
        self.run = Run(header | describe_machine())
        self.sync = settings["mode"] == "sync"
        self.latest: Record | None = None
        self._progress = progress
        self._label = {"emulated": True} if self.run.emulated else None
        self._writer = None if log is None else LogWriter(log)
        if self._writer:
            self._writer.write(encode(self.run.header))
        self._next_frame = settings["first_frame"]
        self._first_measured = self._next_frame + settings["warmup"]
        self._asides = self._collecting_since = 0
        self.kernels = open_collector(header) if settings["kernels"] else None
        self._conditions = Conditions(header["device"], self.kernels.source if self.kernels else None)
        self.add(self._conditions.record)
        self.timeline = Timeline(clock, self.sync, settings["max_in_flight"], self._emit)
        self._origin = clock.now()
        clock.open(self.timeline)
        gc.callbacks.append(self._on_collection)

    def add(self, record: Record) -> None:
        if self._label:
            record.update(self._label)
        line = encode(record)
        self.run.add(record, line)
        if self._writer:
            self._writer.write(line)

    def add_stretch(self, kind: str, start: int, length_key: str, **fields: object) -> None:
        """Record the time from `start` until now."""
        times = {"start_ms": (start - self._origin) / MS, length_key: (self.timeline.now() - start) / MS}
        self.add({"type": kind, **times, **fields})

    def _emit(self, frame: Frame) -> None:
        record = frame.record(self._origin)
        self.add(record)
        if not frame.aside:
            self.latest = record
            if self._progress:
                self._progress.show(record)

    def _on_collection(self, stage: str, info: dict[str, int]) -> None:
        if (frame := self.timeline.frame) is not None:
            if stage == "start":
                self._collecting_since = self.timeline.now()
            else:
                frame.collected += self.timeline.now() - self._collecting_since

    def begin_frame(self) -> None:
        timeline, index = self.timeline, self._next_frame
        if timeline.frame is not None:
            raise RuntimeError("a frame cannot begin inside another frame or a scope; nest scopes instead")
        if self.kernels and index == self._first_measured:
            with timeline.unheard():
                timeline.clock.drain()
                self.kernels.restart()
        self._next_frame += 1
        timeline.begin_frame(index, index < self._first_measured)

    def ensure_frame(self) -> bool:
        """Begin an aside unless a frame is open. True if it did."""
        if self.timeline.frame is not None:
            return False
        self.timeline.begin_frame(self._asides, False).aside = True
        self._asides += 1
        return True

    def end_frame(self) -> None:
        try:
            if self.kernels:
                self.kernels.frame_ended()
        finally:
            self.timeline.end_frame()

    def drain(self) -> None:
        timeline = self.timeline
        backlog, start = timeline.backlog, timeline.now()
        if not backlog.frames and self.run.records("drain"):
            return
        backlog.poll()
        frames = backlog.unfinished()
        try:
            while backlog.frames:  # frame by frame, so that progress shows and Ctrl-C is heard
                backlog.wait_for(backlog.frames[0])
                timeline.flush()
        finally:
            if not self.sync:
                self.add_stretch("drain", start, "wait_ms", frames=frames, **{} if frames else {"wait_ms": 0.0})

    def close(self, error: BaseException | None) -> None:
        """End the run, which `error` cut short unless it is None. The log is whole whatever happens here."""
        timeline = self.timeline
        try:
            if timeline.frame is not None:
                timeline.end_frame()
            self.drain()
        except (DeviceError, CaptureError, KeyboardInterrupt) as late:
            if error is None:
                error = late
                raise
        finally:
            gc.callbacks.remove(self._on_collection)
            timeline.clock.close()
            self._conditions.close()
            try:
                if self.kernels:
                    self.kernels.close()
                for record in (*(self.kernels.records(self._origin) if self.kernels else ()), self._conditions.record):
                    self.add(record)
                ending = {**_outcome(error), "peak_memory_bytes": timeline.clock.peak_memory()}
                self.add({"type": "summary", **ending, **asdict(summarize(self.run))})
            finally:
                if self._writer:
                    self._writer.close()
                if self._progress:
                    self._progress.close()


def _outcome(error: BaseException | None) -> dict[str, str]:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return {"status": "done"}
    if isinstance(error, KeyboardInterrupt):
        return {"status": "interrupted"}
    return {"status": "failed", "error": f"{type(error).__name__}: {error}"}
