"""Times a call that does all its work on the CPU."""

import sys
import time
from collections.abc import Callable
from statistics import median

from timing.benchmark.result import Benchmark
from timing.benchmark.sampling import Job, estimate, take_samples, warm_up
from timing.support.units import MS

_CLOCK_TRIES = 101


def _stopwatch(fn: Callable[[], object], now: Callable[[], int]) -> int:
    start = now()
    fn()
    return now() - start


def unwatched_gpus() -> list[str]:
    """Return a warning if PyTorch may use a GPU that Warp cannot, such as Apple's or one with an older driver."""
    torch = sys.modules.get("torch")
    if torch and (torch.cuda.is_initialized() or torch.backends.mps.is_available()):
        return ["No GPU was watched: if it launches work on one, this is only the time to submit that."]
    return []


def bench_on_host(
    job: Job,
    flush: Callable[[], None] | None,
    warnings: list[str],
    now: Callable[[], int] = time.perf_counter_ns,
) -> Benchmark:
    clock_cost = median(_stopwatch(lambda: None, now) for _ in range(_CLOCK_TRIES))

    def take() -> float:
        job.prepare(flush)
        return max(0, _stopwatch(job.fn, now) - clock_cost) / MS

    warm_up(take, now)
    times = take_samples(take, float, now, job.seconds)
    execute = estimate(times)
    return Benchmark(
        execute_ms=execute.median,
        execute_interval_ms=(execute.low, execute.high),
        submit_ms=0.0,
        submit_interval_ms=(0.0, 0.0),
        samples=[{"execute_ms": ms, "submit_ms": 0.0} for ms in times],
        device="CPU",
        flushed=flush is not None,
        synchronizes=False,
        warnings=tuple(warnings),
    )
