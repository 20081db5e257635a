"""Cuts each thread's time into stretches, and writes each to the log once the device has finished it."""

import gc
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import get_ident
from typing import Any

import warp as wp

from timing.attach.names import OUTSIDE, without_numbers
from timing.attach.sites import Sites
from timing.bookkeeper import Bookkeeper
from timing.clocks.cpu import CpuClock
from timing.clocks.protocol import Clock, Lane
from timing.errors import CaptureError
from timing.frames import MS, Frame, Scope, Span
from timing.kernels import Collector, open_collector
from timing.log.conditions import Conditions
from timing.log.journal import first_record
from timing.log.run import Record
from timing.log.writer import LogWriter, encode
from timing.sources.choice import sources_for, warp_host
from timing.sources.protocol import Call, Launch, Sight
from timing.spans import Spans
from timing.timeline import Timeline

_LONGEST_STRETCH_NS = 1_000_000_000
_REAL_COMPILE_NS = 1_000_000
_MOST_STRETCHES_A_FRAME = 200
_REPEATS = 3


@dataclass
class _Timer:
    name: str
    number: int
    stretches_before: int
    times_kernels: bool
    """It uses Warp's own activity timing."""


@dataclass
class _Thread:
    number: int
    timeline: Timeline
    timers: list[_Timer] = field(default_factory=list)
    root: Scope | None = None
    """The scope that covers the open stretch."""
    stretches: int = 0
    marks_seen: int = 0
    in_warp_call: bool = False
    """A public Warp call is in progress, and will make its own mark."""
    in_timer_call: bool = False
    """A `wp.ScopedTimer` is starting or stopping, and waits because the program asked it to."""


class Observer(Bookkeeper):
    """Each thread that makes a *mark* (a timer, a graph launch or a read) has a timeline of its own."""

    def __init__(self, settings: Record, log: Path, use_gpu: bool) -> None:
        self._sync = settings["mode"] == "sync"
        self._writer = LogWriter(log)
        self.cpu_clock = CpuClock()
        self._write(first_record(self.cpu_clock.describe(), settings) | {"in_stretches": True})
        self.conditions = Conditions("cpu")
        clock = _gpu_clock(self._sync) if use_gpu and wp.is_cuda_available() else self.cpu_clock
        super().__init__(Timeline(Spans(clock, self._sync), self._sync, self._emit), self._note_sight)
        self.origin = self.now()
        self.collectors: dict[str, Collector] = {}
        self.card: wp.Device | None = None
        """The device of the first GPU launch."""
        self._threads: dict[int, _Thread] = {}
        self._sites = Sites()
        self._timer_numbers = itertools.count()
        self._marks = self._cpu_busy_until = self._collecting_since = 0
        self._unread_work = False
        self._short_timers: Counter[str] = Counter()
        """How often each timer has ended soon enough to be a frame or a part of one."""
        self._frames_are_graphs = settings["frame"] == "graph"
        self._latest = self._thread_state()
        self._closing = ExitStack()
        self._closing.callback(self.conditions.close)
        self._closing.callback(clock.close)
        for source in sources_for(clock):
            source.attach(self)
            self._closing.callback(source.detach, self)
        for device in {"cpu", clock.describe()["device"]} if settings["kernels"] else ():
            self.collectors[device.partition(":")[0]] = collector = open_collector(device, self)
            self._closing.callback(collector.close)
        if not self._queued and not warp_host.sees_kernels:
            self._note_sight(Sight("nothing", unseen=f"the CPU's kernels (it does not know Warp {wp.__version__})"))
        gc.callbacks.append(self._on_collection)
        self._closing.callback(gc.callbacks.remove, self._on_collection)
        self._write(self.conditions.record)

    def _write(self, record: Record) -> None:
        self._writer.write(encode(record))

    def _note_sight(self, sight: Sight) -> None:
        self.conditions.note(source=sight.source, unseen=sight.unseen)

    def _emit(self, stretches: list[Frame]) -> None:
        for stretch in stretches:
            record = stretch.record(self.origin)
            record.update(record.pop("values"), cpu_ms=stretch.cpu_work / MS)
            self._write({key: value for key, value in record.items() if value})

    def _on_collection(self, stage: str, info: dict[str, int]) -> None:
        if stage == "start":
            self._collecting_since = self.now()
        elif (frame := self._latest.timeline.frame) is not None:
            frame.collected += self.now() - self._collecting_since

    # Stretches.

    def _thread_state(self) -> _Thread:
        if (thread := self._threads.get(get_ident())) is None:
            with self.spans.lock:
                thread = _Thread(len(self._threads) + 1, Timeline(self.spans, self._sync, self._emit))
                self._threads[get_ident()] = thread
                self._begin_stretch(thread, {})
        return thread

    def _begin_stretch(self, thread: _Thread, facts: Record) -> None:
        timeline, timers = thread.timeline, thread.timers
        frame = timeline.begin_frame(0, False, self.now())
        frame.kind = "stretch"
        frame.values = {"thread": thread.number, "timers": [(timer.name, timer.number) for timer in timers], **facts}
        name = without_numbers(timers[-1].name) if timers else OUTSIDE
        lane = None
        if not self.spans.sight.sees_launches:
            with suppress(CaptureError):
                lane = self.clock.lane(None, None)
                self._meet_card(lane)
        thread.root = timeline.begin_submit(name, lane, self.now())
        thread.stretches += 1
        thread.marks_seen = self._marks
        self._latest = thread

    @contextmanager
    def _between_stretches(self, thread: _Thread, is_mark: bool = True, **ending: Any) -> Iterator[Record]:
        """End the thread's stretch with the facts in `ending`, and begin the next with those put in the result."""
        timeline = thread.timeline
        assert timeline.frame is not None and timeline.frame.values is not None and thread.root is not None
        timeline.frame.values.update(ending)
        # Waiting inside a timer would change what that timer reads, so the wait is left to the end of a frame's.
        staying = thread.timers[:-1] if "timer_ms" in ending else thread.timers
        settle = is_mark and not any(without_numbers(timer.name) in self._short_timers for timer in staying)
        beginning: Record = {}
        try:
            timeline.end(thread.root, settle)
            if settle and "cuda" in self.collectors and not any(timer.times_kernels for timer in staying):
                self.collectors["cuda"].collect()
        finally:
            with self.spans.lock:
                self._marks += is_mark
                try:
                    timeline.end_frame(settle=False)
                finally:
                    yield beginning
                    self._begin_stretch(thread, beginning)

    def is_capturing(self) -> bool:
        if get_ident() in self.capturing.values() or wp.get_device("cpu").is_capturing:
            return True
        return any(device.has_context and device.is_capturing for device in wp.get_cuda_devices())

    # Marks.

    def timer_begins(self, name: str, times_kernels: bool = False) -> object:
        """Returns what `timer_ends` needs."""
        thread = self._thread_state()
        timer = _Timer(name, next(self._timer_numbers), thread.stretches, times_kernels)
        with self._between_stretches(thread) as beginning:
            thread.timers.append(timer)
            beginning["opens_timer"] = True
        return timer

    def timer_ends(self, timer: object, reading_ms: float | None) -> None:
        """`reading_ms` is what the program's own timer read, if it was active."""
        thread = self._thread_state()
        while any(each is timer for each in thread.timers):  # timers inside it that were left open end with it
            last = thread.timers[-1]
            with self._between_stretches(thread, timer_ms=(last is timer and reading_ms) or -1):
                thread.timers.pop()
            if thread.stretches - last.stretches_before <= _MOST_STRETCHES_A_FRAME:
                self._short_timers[without_numbers(last.name)] += 1

    def graph_is_mark(self) -> bool:
        """A graph inside a timer that repeats cannot be the frame, and timing it apart costs the device 2 µs."""
        thread = self._threads.get(get_ident())
        if self._frames_are_graphs or thread is None:
            return True
        return all(self._short_timers[without_numbers(timer.name)] < _REPEATS for timer in thread.timers)

    def graph_begins(self) -> None:
        with self._between_stretches(self._thread_state()) as beginning:
            beginning["graph"] = self._sites.here()

    def graph_ends(self) -> None:
        with self._between_stretches(self._thread_state()):
            pass

    def read_ends(self, on_gpu: bool) -> None:
        """A read on the CPU costs nothing, so it is a mark only if there has been work since the last."""
        if on_gpu or self._unread_work:
            self._unread_work = False
            with self._between_stretches(self._thread_state(), read=self._sites.here()):
                pass

    @contextmanager
    def inside(self, flag: str) -> Iterator[None]:
        """Set one of this thread's `in_` flags for a while."""
        thread = self._thread_state()
        before = getattr(thread, flag)
        setattr(thread, flag, True)
        try:
            yield
        finally:
            setattr(thread, flag, before)

    def is_inside(self, flag: str) -> bool:
        return getattr(self._threads.get(get_ident()), flag, False)

    def makes_marks(self) -> bool:
        inside_warp = self.is_inside("in_warp_call") or self.is_inside("in_timer_call")
        return not inside_warp and get_ident() not in self.capturing.values()

    # What the sources report.

    def own_timeline(self) -> Timeline | None:
        thread = self._threads.get(get_ident())
        return thread.timeline if thread is not None and thread.timeline.frame is not None else None

    def owns_this_thread(self) -> bool:
        return False  # a recorder of the program's own comes first

    def hides_waits(self, timeline: Timeline) -> bool:
        return not self._thread_state().in_timer_call

    def timeline_for_work(self) -> Timeline:
        """A thread with no timer open works for whichever thread opened one since, as autograd's threads do."""
        thread, latest = self._threads.get(get_ident()), self._latest
        if thread is None or (latest.timers and not thread.timers):
            return latest.timeline
        return thread.timeline

    def _before_work(self) -> None:
        """Begin a new stretch if this one is from an earlier frame, perhaps, or would keep the log waiting."""
        self._unread_work = True
        thread = self._threads.get(get_ident())
        if thread is None or (frame := thread.timeline.frame) is None or not thread.timeline.submits:
            return
        if self.timeline_for_work() is thread.timeline and (
            thread.marks_seen != self._marks or self.now() - frame.start > _LONGEST_STRETCH_NS
        ):
            with self._between_stretches(thread, is_mark=False):
                pass

    def _meet_card(self, lane: Lane | None) -> None:
        if self.card is None and lane is not None:
            self.card = self.clock.device = wp.get_device(lane.card.alias)
            self.conditions.watch_card(self.card)
            self._write({"type": "gpu", **self.clock.describe()})

    def before_launch(self, lane: Lane, kind: Launch, copied: int = 0) -> Span | None:
        if kind is Launch.EVENT:
            return super().before_launch(lane, kind)
        self._meet_card(lane)
        is_graph = kind is Launch.GRAPH and self.makes_marks()
        is_mark = is_graph and self.graph_is_mark() and not self.clock.is_capturing(lane)
        if is_mark:
            self.graph_begins()
        self._before_work()
        span = super().before_launch(lane, kind, copied)
        if is_mark and span is not None:
            span.is_marked_graph = True
        return span

    def after_launch(self, span: Span, entered: int, start: int, end: int, usual: int) -> None:
        if span.is_marked_graph:
            entered = max(entered, span.scope.start)  # the time before that is booked already
        super().after_launch(span, entered, start, end, usual)
        if span.is_marked_graph:
            self.graph_ends()

    def after_call(self, call: Call, entered: int, start: int, end: int, nbytes: int = 0) -> None:
        super().after_call(call, entered, start, end, nbytes)
        if call in (Call.SYNC, Call.READBACK) and self.makes_marks():
            self.read_ends(on_gpu=True)
        elif call is Call.COMPILE and end - start > _REAL_COMPILE_NS and self.own_timeline():
            with self._between_stretches(self._thread_state(), is_mark=False):
                pass

    def ran(self, name: str, start: int, end: int, nbytes: int | None) -> None:
        if self.on_cpu_work:
            self.on_cpu_work(name, start, end, nbytes)
        with self.spans.lock:
            if (frame := self.timeline_for_work().frame) is not None:
                frame.cpu_work += max(0, end - max(start, self._cpu_busy_until))  # threads' kernels can overlap
            self._cpu_busy_until = max(self._cpu_busy_until, end)
        self._before_work()

    def abandon(self) -> None:
        """In a forked child: let go of the parent's log, and touch nothing else."""
        gc.callbacks.remove(self._on_collection)
        self._writer.close()

    def close(self) -> None:
        """Write out every thread's last stretch, and stop observing."""
        try:
            for thread in list(self._threads.values()):
                if thread.timeline.frame is not None:
                    thread.timeline.end_frame(settle=False)
            self.timeline.finish_backlog()
        finally:
            self._threads.clear()
            self._closing.close()
            self._write(self.conditions.record)
            self._writer.close()


def _gpu_clock(gated: bool) -> Clock:
    from timing.clocks.cuda import CudaClock  # it needs the driver's bindings

    return CudaClock(wp.get_cuda_devices()[0], gated, follow_current=True)
