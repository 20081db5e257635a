"""Cuts each thread's time into stretches, and writes each to the log once the device has finished it.

A stretch ends at every *boundary*, which is a place where a frame could begin: a timer, a graph launch or a read.
"""

import gc
import itertools
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import get_ident

import warp as wp

from timing.attach.names import OUTSIDE, is_step, without_numbers
from timing.attach.sites import Sites
from timing.attach.stretch_log import REAL_COMPILE_MS, StretchLog
from timing.bookkeeper import Bookkeeper
from timing.clocks.cpu import CpuClock
from timing.clocks.protocol import Clock, Lane
from timing.errors import CaptureError
from timing.frames import Frame, Scope, Span
from timing.kernels import Collector, open_collector
from timing.log.conditions import Conditions
from timing.log.journal import first_record
from timing.log.run import Record
from timing.own_calls import Nesting
from timing.sources.choice import sources_for, warp_host
from timing.sources.protocol import Call, Launch
from timing.spans import Spans
from timing.timeline import Timeline
from timing.units import MS

_LONGEST_STRETCH_NS = 1_000_000_000
_MOST_STRETCHES_A_FRAME = 200
_REPEATS = 3
_MOST_INACTIVE_TIMERS = 16


@dataclass
class _Timer:
    name: str
    number: int
    stretches_before: int
    times_kernels: bool
    """It uses Warp's own activity timing."""
    inactive_inside: int = 0


@dataclass
class ThreadState:
    number: int
    timeline: Timeline
    timers: list[_Timer] = field(default_factory=list)
    root: Scope | None = None
    """The scope that covers the open stretch."""
    stretches: int = 0
    boundaries_seen: int = 0
    between_stretches: bool = False


class Observer(Bookkeeper):
    """Each thread that passes a boundary has a timeline of its own."""

    def __init__(self, settings: Record, log: Path, use_gpu: bool) -> None:
        self._sync = settings["mode"] == "sync"
        self.cpu_clock = CpuClock()
        self.log = StretchLog(log, first_record(self.cpu_clock.describe(), settings))
        self.conditions = Conditions("cpu")
        clock = _gpu_clock(self._sync) if use_gpu and wp.is_cuda_available() else self.cpu_clock
        super().__init__(Timeline(Spans(clock, self._sync), self._sync, self._emit), self.conditions.note)
        self.origin = self.now()
        self.collectors: dict[str, Collector] = {}
        self.card: wp.Device | None = None
        """The device of the first GPU launch."""
        self._threads: dict[int, ThreadState] = {}
        self.in_warp_call = Nesting()
        """A public Warp call is in progress, and will report its own boundary."""
        self.in_timer_call = Nesting()
        """A `wp.ScopedTimer` is starting or stopping, and waits because the program asked it to."""
        self._sites = Sites()
        self._timer_numbers = itertools.count()
        self._boundaries = 0
        self._unread_work = False
        self._short_timers: Counter[str] = Counter()
        """How often each timer has ended soon enough to be a frame or a part of one."""
        self._chosen_frame = settings["frame"]
        self._crowded_steps: set[str] = set()
        self._latest = self.thread_state()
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
            self.conditions.note(source="nothing", unseen=f"the CPU's kernels (it does not know Warp {wp.__version__})")
        gc.callbacks.append(self.on_collection)
        self._closing.callback(gc.callbacks.remove, self.on_collection)
        self.log.write(self.conditions.record)

    def _emit(self, stretches: list[Frame]) -> None:
        for stretch in stretches:
            record = stretch.record(self.origin)
            record.update(record.pop("values"))
            self.log.write({key: value for key, value in record.items() if value})

    # Stretches.

    def thread_state(self) -> ThreadState:
        if (thread := self._threads.get(get_ident())) is None:
            with self.spans.lock:
                thread = ThreadState(len(self._threads) + 1, Timeline(self.spans, self._sync, self._emit))
                self._threads[get_ident()] = thread
                self._begin_stretch(thread, {})
        return thread

    def _begin_stretch(self, thread: ThreadState, facts: Record) -> None:
        timeline, timers = thread.timeline, thread.timers
        frame = timeline.begin_frame(0, False, self.now())
        frame.kind = "stretch"
        frame.values = {"thread": thread.number, "timers": [(timer.name, timer.number) for timer in timers], **facts}
        name = without_numbers(timers[-1].name) if timers else OUTSIDE
        lane = None
        if not self.spans.visibility.sees_launches:
            with suppress(CaptureError):
                lane = self.clock.lane(None, None)
                self._note_first_device(lane)
        thread.root = timeline.begin_submit(name, lane, self.now())
        thread.stretches += 1
        thread.boundaries_seen = self._boundaries
        self._latest = thread

    def _next_stretch(
        self,
        thread: ThreadState,
        timers: list[_Timer] | None = None,
        ending: Record | None = None,
        beginning: Record | None = None,
        is_boundary: bool = True,
    ) -> None:
        """`ending` and `beginning` are facts for the two stretches' records, and `timers` those open from now on."""
        timeline = thread.timeline
        assert timeline.frame is not None and timeline.frame.values is not None and thread.root is not None
        timers = thread.timers if timers is None else timers
        timeline.frame.values.update(ending or {})
        if self.cpu_busy.workers:  # another thread's kernel runs on, perhaps into the next frame
            _add_time(timeline.frame, "cpu_busy_ms", self.cpu_busy.take(self.now()))
        # A wait inside a timer would change its reading, so wait only once no timer of a frame's size is open.
        staying = timers[: len(thread.timers)]
        then_wait = is_boundary and not any(self._is_frame_sized(thread, timer) for timer in staying)
        thread.between_stretches = True
        try:
            timeline.end(thread.root, then_wait)
            if then_wait and "cuda" in self.collectors and not any(timer.times_kernels for timer in staying):
                self.collectors["cuda"].collect()
        finally:
            with self.spans.lock:
                self._boundaries += is_boundary
                thread.timers, thread.between_stretches = timers, False
                try:
                    timeline.end_frame(then_wait=False)
                finally:
                    self._begin_stretch(thread, beginning or {})

    def _is_frame_sized(self, thread: ThreadState, timer: _Timer, repeats: int = 1) -> bool:
        """Whether the timer has been short that often before, and still is this time."""
        is_short = thread.stretches - timer.stretches_before <= _MOST_STRETCHES_A_FRAME
        return is_short and self._short_timers[without_numbers(timer.name)] >= repeats

    def is_capturing(self) -> bool:
        if get_ident() in self.capturing.values() or wp.get_device("cpu").is_capturing:
            return True
        return any(device.has_context and device.is_capturing for device in wp.get_cuda_devices())

    def is_interrupted(self) -> bool:
        """Whether a finalizer or a signal handler is running in the middle of the observer's own work."""
        thread = self._threads.get(get_ident())
        return (thread is not None and thread.between_stretches) or self.spans.is_reentered()

    # Boundaries.

    def skips_inactive_timer(self) -> bool:
        """Whether an inactive timer that begins now is one of so many in a step that timing them would distort it."""
        steps = [timer for timer in self.thread_state().timers if is_step(timer.name)]
        if not steps or self._chosen_frame:
            return False
        steps[-1].inactive_inside += 1
        return without_numbers(steps[-1].name) in self._crowded_steps

    def timer_begins(self, name: str, times_kernels: bool = False) -> object:
        """Returns what `timer_ends` needs."""
        thread = self.thread_state()
        timer = _Timer(name, next(self._timer_numbers), thread.stretches, times_kernels)
        self._next_stretch(thread, [*thread.timers, timer], beginning={"opens_timer": True})
        return timer

    def timer_ends(self, timer: object, reading_ms: float | None) -> None:
        """`reading_ms` is what the program's own timer read, if it was active."""
        thread = self.thread_state()
        while any(each is timer for each in thread.timers):  # timers inside it that were left open end with it
            last = thread.timers[-1]
            if self._is_frame_sized(thread, last, repeats=0):
                self._short_timers[without_numbers(last.name)] += 1
            if last.inactive_inside > _MOST_INACTIVE_TIMERS:
                self._crowded_steps.add(without_numbers(last.name))
            ending = {"closes_timer": True, "timer_ms": reading_ms if last is timer else None}
            self._next_stretch(thread, thread.timers[:-1], ending)

    def graph_is_boundary(self) -> bool:
        """A graph inside a timer that repeats cannot be the frame, and timing it apart costs the device 2 µs."""
        thread = self._threads.get(get_ident())
        if self._chosen_frame == "graph" or thread is None:
            return True
        return not any(self._is_frame_sized(thread, timer, _REPEATS) for timer in thread.timers)

    def graph_begins(self) -> None:
        self._next_stretch(self.thread_state(), beginning={"graph": self._sites.here()})

    def graph_ends(self) -> None:
        self._next_stretch(self.thread_state())

    def read_ends(self, on_gpu: bool) -> None:
        """A read on the CPU costs nothing, so it is a boundary only if there has been work since the last."""
        if on_gpu or self._unread_work:
            self._unread_work = False
            self._next_stretch(self.thread_state(), ending={"read": self._sites.here()})

    def call_can_be_boundary(self) -> bool:
        inside_warp = self.in_warp_call.depth or self.in_timer_call.depth
        return not inside_warp and get_ident() not in self.capturing.values()

    # What the sources report.

    def own_timeline(self) -> Timeline | None:
        thread = self._threads.get(get_ident())
        return thread.timeline if thread is not None and thread.timeline.frame is not None else None

    def claim_on_this_thread(self) -> int:
        return 0  # below every recorder's, so that one of the program's own comes first

    def hides_waits(self, timeline: Timeline) -> bool:
        return not self.in_timer_call.depth

    def timeline_for_work(self) -> Timeline:
        """A thread with no timer open works for whichever thread opened one since, as autograd's threads do."""
        thread, latest = self._threads.get(get_ident()), self._latest
        if thread is None or (latest.timers and not thread.timers):
            return latest.timeline
        return thread.timeline

    def _note_work(self) -> None:
        """Begin a new stretch if another thread has passed a boundary since this one began, or if it is old."""
        self._unread_work = True
        thread = self._threads.get(get_ident())
        if thread is None or (frame := thread.timeline.frame) is None or self.is_interrupted():
            return
        is_stale = thread.boundaries_seen != self._boundaries or self.now() - frame.start > _LONGEST_STRETCH_NS
        if is_stale and self.timeline_for_work() is thread.timeline:
            self._next_stretch(thread, is_boundary=False)

    def _note_first_device(self, lane: Lane | None) -> None:
        if self.card is None and lane is not None:
            self.card = self.clock.device = wp.get_device(lane.card.alias)
            self.conditions.watch_card(self.card)
            self.log.write({"type": "gpu", **self.clock.describe()})

    def before_launch(self, lane: Lane, kind: Launch, copied: int = 0) -> Span | None:
        if kind is Launch.EVENT or self.is_interrupted():
            return super().before_launch(lane, kind, copied)
        self._note_first_device(lane)
        is_graph = kind is Launch.GRAPH and self.call_can_be_boundary()
        is_boundary = is_graph and self.graph_is_boundary() and not self.clock.is_capturing(lane)
        if is_boundary:
            self.graph_begins()
        self._note_work()
        span = super().before_launch(lane, kind, copied)
        if is_boundary and span is not None:
            span.is_whole_stretch = True
        return span

    def after_launch(self, span: Span, entered: int, start: int, end: int, usual: int, slots: int = 1) -> None:
        if span.is_whole_stretch:
            entered = max(entered, span.scope.start)  # the time before that is booked already
        super().after_launch(span, entered, start, end, usual, slots)
        if span.is_whole_stretch:
            self.graph_ends()

    def after_call(self, call: Call, entered: int, start: int, end: int, nbytes: int = 0) -> None:
        super().after_call(call, entered, start, end, nbytes)
        if self.is_interrupted():
            return
        if call in (Call.SYNC, Call.READBACK) and self.call_can_be_boundary():
            self.read_ends(on_gpu=True)
        elif call is Call.COMPILE and end - start > REAL_COMPILE_MS * MS and self.own_timeline():
            self._next_stretch(self.thread_state(), is_boundary=False)

    def before_cpu_work(self) -> int:
        self._note_work()
        return super().before_cpu_work()

    def book_cpu_work(self, length: int, start: int, end: int) -> None:
        """CPU work is `execute` only if the program turns out to use no GPU, so it has keys of its own."""
        with self.spans.lock:
            timeline = self.timeline_for_work()
            if timeline.frame is not None:
                _add_time(timeline.frame, "cpu_busy_ms", length)  # for the frame, where threads count once
                _add_time(timeline.frame, "cpu_ms", end - start if timeline is self.own_timeline() else length)

    def abandon(self) -> None:
        """In a forked child: let go of the parent's log, and touch nothing else."""
        gc.callbacks.remove(self.on_collection)
        self.log.abandon()

    def close(self) -> None:
        """Write out every thread's last stretch, and stop observing."""
        try:
            for thread in list(self._threads.values()):
                if thread.timeline.frame is not None:
                    thread.timeline.end_frame(then_wait=False)
            self.timeline.finish_backlog()
        finally:
            self._threads.clear()
            self._closing.close()
            self.log.write(self.conditions.record)
            self.log.close()


def _add_time(stretch: Frame, key: str, length: int) -> None:
    assert stretch.values is not None
    stretch.values[key] = stretch.values.get(key, 0.0) + length / MS


def _gpu_clock(gated: bool) -> Clock:
    from timing.clocks.cuda import CudaClock  # it needs the driver's bindings

    return CudaClock(wp.get_cuda_devices()[0], gated, follow_current=True)
