"""Holds the frames that the host has finished, until the device has finished them too and they are written."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable

from timing.log.records import Record
from timing.recording.attribution import Attribution, History
from timing.recording.call_buffer import CallBuffer, compacted
from timing.recording.devices.protocol import Device
from timing.recording.frames import Frame
from timing.recording.graphs.sites import Owner, labels_by_site
from timing.recording.lines import LineTotals
from timing.recording.record_builder import RecordBuilder
from timing.recording.replays import Replays
from timing.recording.timeline import Timeline
from timing.sources.calls import RETURN_TIME
from timing.sources.conditions import Conditions
from timing.sources.garbage import GarbageClock
from timing.sources.protocol import OTHER_THREAD, OWN_FRAME, OWN_THREAD, Claim
from timing.support.units import MS

_MOST_KEPT_CALLS = 100_000


class Backlog(CallBuffer):
    """The `CallSink` of a recorder. `write` takes each finished record."""

    def __init__(
        self,
        device: Device,
        timeline: Timeline,
        history: History,
        conditions: Conditions,
        kernels: bool,
        owner: Owner,
        write: Callable[[Record], None],
    ) -> None:
        super().__init__(device.sources, conditions, kernels, history.is_sync and device.allows_gates)
        self.history, self.lines = history, LineTotals()
        self._device, self._timeline, self._write = device, timeline, write
        self.replays = Replays(device, owner)
        self.garbage = GarbageClock(device.now)
        self._calls_before_compacting = _MOST_KEPT_CALLS
        self._since_last_frame: Record = {}
        self._unwritten: deque[Record] = deque()
        self._finish_times: deque[int] = deque()
        """When the device finished each of the latest frames."""

    def claim(self, thread: int, time: int) -> Claim:
        timeline = self._timeline
        for frame in (timeline.frame, *reversed(list(timeline.finished))):
            if frame is not None and frame.start < time:
                if frame.thread == thread and (not frame.end or time <= frame.end):
                    return Claim(OWN_FRAME, frame.start)
                break
        return Claim(OWN_THREAD if thread == timeline.thread else OTHER_THREAD)

    def busy_threads(self) -> Iterable[int]:
        return (self._timeline.thread,)

    def unfinished_at(self, time: int) -> int:
        """How many of the frames that have been written the device had not finished by then."""
        return len(self._finish_times) - bisect_right(self._finish_times, time)

    def write_finished(self, until: int, is_urgent: bool, most_frames: int) -> None:
        """Write the frames whose work is known."""
        frames = self._timeline.finished
        if is_urgent or len(frames) < most_frames or frames[most_frames - 1].end > self.complete_until:
            self.collect_calls(until, is_urgent)
        self._write_until(self.complete_until, most_frames)
        if len(self.calls) > self._calls_before_compacting and not frames:
            self._compact()
            self._calls_before_compacting = len(self.calls) + _MOST_KEPT_CALLS

    def write_the_rest(self, now: int) -> None:
        """Write all remaining frames, once the sources are detached. A frame that may lack calls is marked unseen."""
        self._write_until(now, len(self._timeline.finished))
        self._count_leftovers(now)

    def _count_until(self, time: int) -> int:
        """The index of the first call that returned after `time`."""
        return bisect_right(self.calls, time, key=RETURN_TIME)

    def _write_until(self, time: int, most_frames: int) -> None:
        frames = self._timeline.finished
        self._write_unwritten()
        if labels_by_site:  # Some scope has been captured.
            self.replays.read(self.calls[: self._count_until(time)])
        while most_frames and frames and frames[0].end <= time:
            self._write_frame(frames[0], self._count_until(frames[0].end))
            most_frames -= 1

    def _write_frame(self, frame: Frame, count: int) -> None:
        attribution = Attribution(frame, self.calls[:count], self.history)
        builder = RecordBuilder(attribution, self.replays)
        record, finished_at = builder.record, attribution.busy_until()
        if self._device.may_have_missed_work(frame.start, frame.end) or frame.end > self.complete_until:
            record["unseen"] = 1
        if self.garbage.has_any:
            if before := self.garbage.take(0, frame.start):
                record["idle_gc_ms"] = before / MS
            record["gc_ms"] = self.garbage.take(frame.start, frame.end) / MS
        if frame.kind == "aside" or self._since_last_frame:
            self._carry_over(frame, record)
        finish_times = self._finish_times
        while finish_times and finish_times[0] <= frame.end:
            finish_times.popleft()
        # Python handles no signal until the record is in `_unwritten`, so an interrupt cannot lose or repeat a frame.
        is_in_flight = finished_at > frame.end + self._device.clock_slack
        if is_in_flight:
            finish_times += (finished_at,)
        del self._timeline.finished[0], self.calls[:count]
        self._unwritten += (record,)
        record["in_flight"] = len(finish_times) if is_in_flight else 0
        builder.commit(self.lines)
        self._write_unwritten()

    def _write_unwritten(self) -> None:
        while self._unwritten:
            self._write(self._unwritten[0])
            del self._unwritten[0]

    def _carry_over(self, frame: Frame, record: Record) -> None:
        """Carry what happened between two frames into the second one's record, even if an aside came in between."""
        carried = self._since_last_frame
        if frame.kind == "frame":
            record |= {key: record.get(key, 0) + carried.pop(key) for key in list(carried)}
        elif frame.is_between_frames:
            for key in ("untimed_launches", "idle_wait_ms"):
                carried[key], record[key] = carried.get(key, 0) + record.get(key, 0), 0
            carried["idle_wait_ms"] += record["wait_ms"] + record["blocked_ms"]
            carried["idle_gc_ms"] = carried.get("idle_gc_ms", 0) + record.pop("idle_gc_ms", 0) + record["gc_ms"]

    def _compact(self) -> None:
        frame = self._timeline.frame
        if frame is None:
            self._count_leftovers(self.calls[-1].end)
        else:
            scopes = list(frame.scopes)
            marks = sorted([frame.start, *(scope.start for scope in scopes), *(scope.end for scope in scopes)])
            self.calls[:] = compacted(self.calls, marks)

    def _count_leftovers(self, until: int) -> None:
        """Count the waits among the calls up to `until`, which are in no frame."""
        after = Frame("aside", 0, False, self._timeline.thread, until, [], until)
        count = self._count_until(until)
        builder = RecordBuilder(Attribution(after, self.calls[:count], self.history))
        del self.calls[:count]
        builder.commit(self.lines)
