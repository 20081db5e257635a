"""Threads, the allocator, autograd, a profiler and interrupts, all at once: python -m stress SECONDS recorder|none"""

import faulthandler
import json
import random
import signal
import sys
import time
from contextlib import ExitStack, nullcontext

import torch
from card import card_lock
from loads import torch_busy

import timing
from benchmarks import torch_programs as programs

seconds, has_recorder = float(sys.argv[1]), sys.argv[2] == "recorder"
faulthandler.dump_traceback_later(seconds + 300, exit=True)
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
counts = dict.fromkeys(("rounds", "interrupts", "profiles", "profiles_that_torch_failed"), 0)


def churn_memory():
    torch.empty(random.randrange(1, 1 << 24), device="cuda").zero_()
    if random.random() < 0.1:
        torch.cuda.empty_cache()
    time.sleep(0.001)


def timed(step):
    with recorder.frame() if recorder else nullcontext(), recorder.submit() if recorder else nullcontext():
        step()


def until_interrupted(step):
    """The steps hold no lock of Python's, which an interrupt could leave locked."""
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0005, 0.03))
        deadline = time.perf_counter() + 10
        while time.perf_counter() < deadline:
            timed(step)
    except KeyboardInterrupt:
        counts["interrupts"] += 1


with ExitStack() as everything:
    recorder = everything.enter_context(timing.Recorder("run.jsonl", output="none")) if has_recorder else None
    with card_lock(exclusive=False), ExitStack() as busy_threads:
        train, prefetch, serve = map(
            busy_threads.enter_context, (programs.training(), programs.prefetching(), programs.serving())
        )
        for background in (serve, prefetch, churn_memory):
            busy_threads.enter_context(programs.beside(background))
        weights = torch.ones(256, 256, device="cuda", requires_grad=True)
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            counts["rounds"] += 1
            timed(train)
            until_interrupted(lambda: (weights @ weights).sum().backward())
            if counts["rounds"] % 2 == 0:
                has_succeeded = programs.profile_succeeds(lambda: timed(train))
                counts["profiles" if has_succeeded else "profiles_that_torch_failed"] += 1
    everything.enter_context(card_lock(exclusive=True))
    torch_busy(0)
    torch.cuda.synchronize()
    for _ in range(10):
        timed(lambda: (torch_busy(2), torch.cuda.synchronize()))
print(json.dumps(counts))
