"""Ctrl-C can come between any two lines of the timer's, and the run must go on."""

import itertools
import sys
from pathlib import Path

import pytest
from pytest import approx
from virtual import recording, records

import timing

PACKAGE = str(Path(timing.__file__).parent)


def interrupt_at_call(number):
    """Python handles signals when a function begins, among other places."""
    calls = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_filename.startswith(PACKAGE) and next(calls) == number:
            raise KeyboardInterrupt

    sys.settrace(trace)


@pytest.mark.parametrize(
    "options", [{"mode": "sync"}, {"mode": "async"}, {"mode": "async", "max_in_flight": 2}], ids=str
)
def test_the_frames_after_an_interrupt_at_any_call_are_right(log, options):
    def step(ms):
        with recorder.frame():
            recorder.note(ms=ms)
            with recorder.submit(), recorder.scope("inner"):
                clock.launch(ms)

    with recording(log, **options) as (recorder, clock):
        for number in itertools.count():
            try:
                interrupt_at_call(number)
                step(1)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
            step(2)
            clock.sleep(5)
    assert number > 20
    after = [frame["execute_ms"] for frame in records(log) if frame.get("values") == {"ms": 2}]
    assert after == approx([2] * number)
    assert recorder.summary["status"] == "done"


MAKING_GARBAGE = """
import random, signal, time
import timing

signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
kept, caught = [], 0
def make_garbage():
    deadline = time.perf_counter() + 5
    signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.004))
    while time.perf_counter() < deadline:
        with recorder.frame():
            kept.append([[index] for index in range(2000)])

with timing.Recorder(device="cpu", output="none") as recorder:
    for _ in range(60):
        try:
            make_garbage()
        except KeyboardInterrupt:
            caught += 1
print(caught)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no timed signals")
def test_no_interrupt_is_lost_in_a_garbage_collection(command, tmp_path):
    """The program is a process of its own, because Hypothesis adds a Python function to this one's `gc.callbacks`."""
    (tmp_path / "program.py").write_text(MAKING_GARBAGE)
    assert command("program").stdout.strip() == "60"


INTERRUPTING_THE_TIMER = """
import itertools, os, sys
import timing, warp as wp

values, package = wp.zeros(4, device="cpu"), os.path.dirname(timing.__file__)

def step(source):
    with wp.ScopedTimer("timer", print=False):
        values.zero_()
        exec(compile("values.numpy()", source, "exec"))

for number in range(200):
    calls = itertools.count()
    def trace(frame, event, argument):
        is_generator = frame.f_code.co_flags & 0x20  # Closing one is traced too, but no signal is handled there.
        if frame.f_code.co_filename.startswith(package) and not is_generator and next(calls) == number:
            {}
    try:
        sys.settrace(trace)
        step(f"cell{{number}}.py")
    except KeyboardInterrupt:
        pass
    sys.settrace(None)
    step("whole.py")
"""


@pytest.mark.parametrize("frame", ["program:step", "timer"])
def test_an_interrupt_anywhere_in_timing_run_loses_no_later_frame(command, tmp_path, frame):
    (tmp_path / "program.py").write_text(INTERRUPTING_THE_TIMER.format("raise KeyboardInterrupt"))
    command("timing", "run", "--log=run.jsonl", f"--frame={frame}", "program.py")
    run = timing.read(tmp_path / "run.jsonl")
    assert [row["calls"] for row in run.waits if row["file"] == "whole.py"] == [200]
    assert run.summary["status"] == "done" and len(run.frames) > 300


def test_a_handler_that_exits_in_the_middle_of_the_timers_bookkeeping_does_not_hang(command, tmp_path):
    leave = "frame.f_code.co_name == '_send_batches' and (__import__('time').sleep(0.3), os._exit(3))"
    (tmp_path / "program.py").write_text(INTERRUPTING_THE_TIMER.format(leave))
    command("timing", "run", "--log=run.jsonl", "--frame=program:step", "program.py", status=3)
    assert records(tmp_path / "run.jsonl", "summary")
