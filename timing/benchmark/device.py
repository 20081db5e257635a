"""Times a call that launches work on a GPU.

`execute` comes from a recorder in sync mode, less the time of its own events. Watching a launch makes that launch
slower, so `submit` comes from further calls, which nothing watches.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from timing.analysis.doubts import WHY_UNGATED, doubtful_conditions
from timing.benchmark.result import Benchmark
from timing.benchmark.sampling import Job, estimate, take_samples, warm_up
from timing.clocks.protocol import Lane
from timing.log.run import Record, Run
from timing.overlap import covered
from timing.scopes import FrameContext, ScopeContext, SessionSlot
from timing.session import Session
from timing.units import MS, duration, size

_CALIBRATION_TRIES = 15
_SETTINGS = {"mode": "sync", "max_in_flight": None, "first_frame": 0, "warmup": 0, "kernels": False}


@dataclass(frozen=True)
class NoDeviceWork:
    """The call was not seen to use the GPU."""

    warnings: list[str]


@dataclass(frozen=True)
class _EventCost:
    """What a pair of events adds to the kernels between them [ms].

    That is more than a pair with nothing between, and less than a pair around an empty kernel. The middle is
    taken off, and the distance to either end widens the interval.
    """

    middle: float
    doubt: float


def _event_cost(clock: Any, lane: Lane) -> _EventCost:
    def pair(around_kernel: bool) -> float:
        clock.hold(lane)
        try:
            start = clock.mark(lane)
            if around_kernel:
                clock.launch_empty(lane)
            end = clock.mark(lane)
        finally:
            clock.release()
        clock.wait(end)
        return float(clock.read(start, end)[1] / MS)

    clock.launch_empty(lane)  # loading it waits for the device, which must not happen behind a gate
    least, most = (median(pair(kernel) for _ in range(_CALIBRATION_TRIES)) for kernel in (False, True))
    return _EventCost((least + most) / 2, abs(most - least) / 2)


@dataclass(frozen=True)
class _Sample:
    execute_ms: float
    spans: int
    launches: int
    """Those that were heard."""
    late_launches: int
    frame: Record

    @property
    def ungated(self) -> str | None:
        return next((scope["ungated"] for scope in self.frame["scopes"] if "ungated" in scope), None)

    @property
    def synchronizes(self) -> bool:
        return self.frame["hidden_sync_ms"] > 0

    @property
    def stalls(self) -> bool:
        """Whether a stopwatch around the call would read the device's time too."""
        return self.synchronizes or self.frame["blocked_ms"] > 0

    @property
    def was_heard(self) -> bool:
        return bool(self.launches or self.late_launches or self.synchronizes or self.frame["readback_bytes"])


class _WatchedCalls:
    """Makes each call a frame of a session of its own."""

    def __init__(self, job: Job, clock: Any, device: Any, stream: Any, flush: Callable[[], None] | None) -> None:
        self._job, self._clock, self._device, self._stream, self._flush = job, clock, device, stream, flush
        self._slot = SessionSlot()
        self._session = self._slot.session = Session(clock, _SETTINGS, (), None, self._slot.owner)
        self.run = self._session.run
        self.cost = _EventCost(0.0, 0.0)

    def sample_and_close(self) -> list[_Sample]:
        clock = self._clock
        try:
            clock.drain()
            if not self._session.timeline.spans.visibility.ungated:
                self.cost = _event_cost(clock, clock.lane(self._device, self._stream))
            warm_up(self._take, clock.now)
            return take_samples(self._take, lambda sample: sample.execute_ms, clock.now, self._job.seconds / 2)
        finally:
            self._session.close(sys.exception())

    def _take(self) -> _Sample:
        timeline = self._session.timeline
        self._job.prepare(self._flush)
        self._clock.drain()
        timeline.untimed = 0
        call = ScopeContext(self._slot, "call", "submit", self._device, self._stream)
        with FrameContext(self._slot), call:
            self._job.fn()
        self._clock.drain()
        timeline.flush()
        frame = self._session.latest
        assert frame is not None
        spans = frame["scopes"][0].get("device", ())
        work = [(span["start_ms"], span["start_ms"] + span["execute_ms"] - self.cost.middle) for span in spans]
        execute_ms = covered([(start, end) for start, end in work if end > start], 0.0)
        return _Sample(execute_ms, len(spans), call.scope.launched, timeline.untimed, frame)


def _uses_device(samples: list[_Sample], run: Run, cost: _EventCost) -> bool:
    """Without CUPTI, another library's work shows only as time between the events."""
    conditions = run.last("conditions")
    if any(sample.was_heard for sample in samples):
        return True
    if any(sample.ungated for sample in samples):  # the host's own time is between the events too
        return bool(conditions.get("other_gpu_libraries"))
    return bool(conditions.get("unseen")) and median(sample.execute_ms for sample in samples) > cost.doubt / 2


def _unwatched_submit_ms(job: Job, clock: Any, flush: Callable[[], None] | None) -> float:
    job.prepare(flush)
    clock.drain()
    start = clock.now()
    job.fn()
    return float((clock.now() - start) / MS)


def _conditions(run: Run) -> list[str]:
    """Where Warp is the only library, nothing is missed for want of CUPTI."""
    return list(doubtful_conditions(run, with_unseen=bool(run.last("conditions").get("other_gpu_libraries"))))


def _warnings(samples: list[_Sample]) -> Iterator[str]:
    def mean(key: str) -> float:
        return fmean(sample.frame[key] for sample in samples)

    if waiting := sum(sample.synchronizes for sample in samples):
        often = "" if waiting == len(samples) else f" in {waiting:,} of {len(samples):,} calls"
        yield f"It synchronizes{often}: the host waits {duration(mean('hidden_sync_ms'))}, which is not in submit."
    if nbytes := mean("readback_bytes"):
        yield f"It also copies {size(nbytes)} to the host, in {duration(mean('readback_ms'))}."
    if mean("blocked_ms"):
        yield f"It fills the launch queue: the host waits {duration(mean('blocked_ms'))}, which is not in submit."
    launching = sum(sample.launches > 0 for sample in samples)
    if 0 < launching < len(samples):
        yield f"Only {launching:,} of {len(samples):,} calls launched work, so the median does not speak for all."
    if cause := next((sample.ungated for sample in samples if sample.ungated), None):
        yield f"Execute may hold host gaps, because {WHY_UNGATED.get(cause, cause)}."
        if not any(sample.was_heard for sample in samples):
            yield 'The timer cannot tell whether it uses the GPU at all; if it does not, give device="cpu".'
    if any(sample.late_launches for sample in samples):
        yield "Work was launched after it had returned, and is missing from execute."


def bench_on_device(
    job: Job, clock: Any, device: Any, stream: Any, flush: Callable[[], None] | None
) -> Benchmark | NoDeviceWork:
    watched = _WatchedCalls(job, clock, device, stream, flush)
    samples = watched.sample_and_close()
    has_unseen_calls = bool(watched.run.last("conditions").get("unseen"))
    if not _uses_device(samples, watched.run, watched.cost):
        return NoDeviceWork(_conditions(watched.run) if has_unseen_calls else [])

    if any(sample.stalls for sample in samples):
        submit_times = [sample.frame["submit_ms"] for sample in samples]
    else:
        submit_times = [_unwatched_submit_ms(job, clock, flush) for _ in samples]
        clock.drain()
    execute_times = [sample.execute_ms for sample in samples]
    execute, submit = estimate(execute_times), estimate(submit_times)
    doubt = watched.cost.doubt * median(sample.spans for sample in samples)
    # Without CUPTI, another library's wait shows only in that it outlasts the gate.
    waits_unseen = has_unseen_calls and any(sample.ungated == "timed out" for sample in samples)
    return Benchmark(
        execute_ms=execute.median,
        execute_interval_ms=(max(0.0, execute.low - doubt), execute.high + doubt),
        submit_ms=submit.median,
        submit_interval_ms=(submit.low, submit.high),
        samples=[{"execute_ms": ran, "submit_ms": took} for ran, took in zip(execute_times, submit_times, strict=True)],
        device=watched.run.header["device_name"],
        flushed=flush is not None,
        synchronizes=waits_unseen or any(sample.synchronizes for sample in samples),
        warnings=(*_warnings(samples), *_conditions(watched.run)),
    )
