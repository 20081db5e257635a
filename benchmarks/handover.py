"""How often a program crashes when CUPTI passes to torch.profiler and back, again and again, beside busy threads.

A crash there takes thousands of handovers, so many processes run at once. The same loop also runs with no recorder,
since PyTorch's profiler crashes there by itself.
"""

import multiprocessing
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import warp as wp

import timing
from benchmarks.harness import Row, main

_SECONDS = 60
_PATIENCE_S = 60
_PROFILES, _FAILED_PROFILES, _UNSEEN_FRAMES = range(3)


def _hand_over(has_recorder: bool, counts: Any) -> None:
    """`counts` is shared memory, so that it outlasts a crash."""
    import torch

    from benchmarks import torch_programs as programs

    warnings.filterwarnings("ignore", module="torch.profiler")
    torch.set_num_threads(1)
    values, end = torch.ones(64, device="cuda"), time.monotonic() + _SECONDS
    recorder = timing.Recorder(output="none")

    @recorder.frame()
    @recorder.submit()
    def step() -> None:
        values.add_(1)

    with recorder if has_recorder else nullcontext(), ExitStack() as threads:
        for work in (threads.enter_context(programs.prefetching()), threads.enter_context(programs.serving())):
            threads.enter_context(programs.beside(work))
        while time.monotonic() < end:
            step()
            counts[_FAILED_PROFILES] += not programs.profile_succeeds(step)
            counts[_PROFILES] += 1
    if has_recorder:
        counts[_UNSEEN_FRAMES] = recorder.summary["unseen_frames"]


def survival(has_recorder: bool, device: wp.Device) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    counts = [context.Array("q", 3, lock=False) for _ in range(os.cpu_count() or 1)]
    workers = [context.Process(target=_hand_over, args=(has_recorder, each), daemon=True) for each in counts]
    for worker in workers:
        worker.start()
    deadline = time.monotonic() + _SECONDS + _PATIENCE_S
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
    profiles, failed, unseen = map(sum, zip(*counts, strict=True))
    name = "with a recorder" if has_recorder else "alone"
    crashed, hung = sum(bool(it.exitcode) for it in workers), sum(it.is_alive() for it in workers)
    yield f"{name}: crashes", f"{crashed} in {profiles:,} profiles"
    yield f"{name}: processes that hung", str(hung)
    yield f"{name}: profiles that failed PyTorch's own assertion; unseen frames", f"{failed:,}; {unseen:,}"


if __name__ == "__main__":
    main(__doc__, {"recorder": partial(survival, True), "alone": partial(survival, False)}, {})
