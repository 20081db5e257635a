"""One side of benchmarks.interference: python -m benchmarks.turns PROGRAM WATCHER

For each line of its input it runs the program for a moment, and prints what a step took.
"""

import json
import sys
import time
from collections.abc import Callable
from statistics import fmean

import torch

from benchmarks import torch_programs

_TURN_S = 0.25
_WARMUP_STEPS = 3


def _mean_ms(step: Callable[[], object]) -> tuple[float, int]:
    """Also returns the number of steps. A mean includes the timer's rare pauses, which a median would hide."""
    times, deadline = [], time.perf_counter() + _TURN_S
    while len(times) < 2 * _WARMUP_STEPS or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * fmean(times[_WARMUP_STEPS:]), len(times)


def _under_profiler(step: Callable[[], object]) -> dict[str, float]:
    with torch.profiler.profile() as profiler:
        step_ms, steps = _mean_ms(step)
    work = [event for event in profiler.events() if event.device_type.name == "CUDA" and not event.is_user_annotation]
    kernels = [event.device_time for event in work if not event.name.startswith("Memcpy")]
    return {"step_ms": step_ms, "kernels": len(kernels) / steps, "kernels_ms": sum(kernels) / steps / 1e3}


def _under_recorder(step: Callable[[], object]) -> dict[str, float]:
    import timing

    with timing.Recorder(output="none") as recorder:
        return {"step_ms": _mean_ms(recorder.frame()(recorder.submit()(step)))[0]}


WATCHERS = {
    "none": lambda step: {"step_ms": _mean_ms(step)[0]},
    "profiler": _under_profiler,
    "recorder": _under_recorder,
}

if __name__ == "__main__":
    program, watcher = getattr(torch_programs, sys.argv[1]), WATCHERS[sys.argv[2]]
    for _ in sys.stdin:
        with program() as one_step:
            result = watcher(one_step)
        print("turn:", json.dumps(result), flush=True)
