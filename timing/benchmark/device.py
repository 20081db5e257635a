"""Times a call that launches work on a GPU.

`execute` comes from a recorder in sync mode, less the time of its own events. Watching a launch makes that launch
slower, so `submit` comes from further calls, which nothing watches.
"""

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
from timing.recorder import Recorder
from timing.units import MS, duration, size

_CALIBRATION_TRIES = 15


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
    def uses_device(self) -> bool:
        return self.execute_ms > 0 or self.synchronizes or self.frame["readback_bytes"] > 0


def _sample_of(frame: Record, cost: _EventCost) -> _Sample:
    spans = frame["scopes"][0].get("device", ())
    work = [(span["start_ms"], span["start_ms"] + span["execute_ms"] - cost.middle) for span in spans]
    return _Sample(covered([(start, end) for start, end in work if end > start], 0.0), len(spans), frame)


def _unwatched_submit_ms(job: Job, clock: Any, flush: Callable[[], None] | None) -> float:
    job.prepare(flush)
    clock.drain()
    start = clock.now()
    job.fn()
    return float((clock.now() - start) / MS)


def _conditions(run: Run) -> list[str]:
    """Where Warp is the only library, nothing is missed for want of CUPTI."""
    return list(doubtful_conditions(run, with_unseen=bool(run.last("conditions").get("other_gpu_libraries"))))


def _warnings(samples: list[_Sample], late_launches: bool) -> Iterator[str]:
    def mean(key: str) -> float:
        return fmean(sample.frame[key] for sample in samples)

    if waiting := sum(sample.synchronizes for sample in samples):
        often = "" if waiting == len(samples) else f" in {waiting:,} of {len(samples):,} calls"
        yield f"It synchronizes{often}: the host waits {duration(mean('hidden_sync_ms'))}, which is not in submit."
    if nbytes := mean("readback_bytes"):
        yield f"It also copies {size(nbytes)} to the host, in {duration(mean('readback_ms'))}."
    if mean("blocked_ms"):
        yield f"It fills the launch queue: the host waits {duration(mean('blocked_ms'))}, which is not in submit."
    if cause := next((sample.ungated for sample in samples if sample.ungated), None):
        yield f"Execute may hold host gaps, because {WHY_UNGATED.get(cause, cause)}."
    if late_launches:
        yield "Work was launched after it had returned, and is missing from execute."


def bench_on_device(
    job: Job, clock: Any, device: Any, stream: Any, flush: Callable[[], None] | None
) -> Benchmark | NoDeviceWork:
    late_launches = False
    with Recorder(device=device, clock=clock, warmup=0, output="none") as recorder:
        session = recorder._session
        clock.drain()
        visibility = session.timeline.spans.visibility
        cost = _EventCost(0.0, 0.0) if visibility.ungated else _event_cost(clock, clock.lane(device, stream))

        def take() -> _Sample:
            nonlocal late_launches
            with recorder.startup("setup"):
                job.prepare(flush)
            with recorder.frame(), recorder.submit("call", device=device, stream=stream):
                job.fn()
            clock.drain()
            late_launches |= session.timeline.untimed > 0
            assert recorder.last_frame is not None
            return _sample_of(recorder.last_frame, cost)

        # The first call may use the GPU only to set something up.
        uses_device = any(sample.uses_device for sample in warm_up(take, clock.now)[1:]) or late_launches
        samples = (
            take_samples(take, lambda sample: sample.execute_ms, clock.now, job.seconds / 2) if uses_device else []
        )
    if not samples:
        return NoDeviceWork(_conditions(session.run) if visibility.unseen else [])

    # Without CUPTI, another library's wait shows only in that it outlasts the gate.
    waits_unseen = bool(visibility.unseen) and any(sample.ungated == "timed out" for sample in samples)
    if any(sample.stalls for sample in samples):
        submit_times = [sample.frame["submit_ms"] for sample in samples]
    else:
        submit_times = [_unwatched_submit_ms(job, clock, flush) for _ in samples]
        clock.drain()
    execute, submit = estimate([sample.execute_ms for sample in samples]), estimate(submit_times)
    doubt = cost.doubt * median(sample.spans for sample in samples)
    return Benchmark(
        execute_ms=execute.median,
        execute_interval_ms=(max(0.0, execute.low - doubt), execute.high + doubt),
        submit_ms=submit.median,
        submit_interval_ms=(submit.low, submit.high),
        samples=[
            {"execute_ms": sample.execute_ms, "submit_ms": ms} for sample, ms in zip(samples, submit_times, strict=True)
        ],
        device=clock.describe()["device_name"],
        flushed=flush is not None,
        synchronizes=waits_unseen or any(sample.synchronizes for sample in samples),
        warnings=(*_warnings(samples, late_launches), *_conditions(session.run)),
    )
