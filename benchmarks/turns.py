"""One side of benchmarks.interference: python -m benchmarks.turns PROGRAM WATCHER

Each line of its input is a number of steps. It takes them, and prints what a step took [ms].
"""

import sys
import time

import torch

from benchmarks import torch_programs
from benchmarks.torch_programs import Step

_WARMUP_STEPS = 3


def _alone(step: Step, steps: int, finish: Step = lambda: None) -> float:
    """A mean includes the timer's rare pauses, which a median would hide."""
    for index in range(_WARMUP_STEPS + steps):
        if index == _WARMUP_STEPS:
            start = time.perf_counter()
        step()
    finish()
    return 1e3 * (time.perf_counter() - start) / steps


def _under_profiler(step: Step, steps: int) -> float:
    with torch.profiler.profile():
        return _alone(step, steps)


def _under_recorder(step: Step, steps: int) -> float:
    import timing

    with timing.Recorder(output="none") as recorder:
        # Asking for the last frame writes those that are left, whose cost would otherwise fall after the turn.
        return _alone(recorder.frame()(recorder.submit()(step)), steps, lambda: recorder.last_frame)


WATCHERS = {"none": _alone, "profiler": _under_profiler, "recorder": _under_recorder}

if __name__ == "__main__":
    watcher = WATCHERS[sys.argv[2]]
    for line in sys.stdin:
        with getattr(torch_programs, sys.argv[1])() as one_step:
            print("turn:", watcher(one_step, int(line)), flush=True)
