"""Staged programs with known answers, on the virtual clock."""

import gc

import numpy as np
import pytest
from pytest import approx
from virtual import VirtualGpu, record, recording, steady, submitting

from timing.analysis.critical_path import critical_path
from timing.analysis.doubts import doubts
from timing.analysis.saturation import diagnose, saturation
from timing.analysis.spikes import spikes
from timing.analysis.summary import summarize
from timing.log.reader import read_log


@pytest.fixture
def staged(tmp_path):
    def stage(frames, body, depth=1022, mode="async", **options):
        record(tmp_path / "log", frames, body, VirtualGpu(depth), mode=mode, **options)
        return read_log(tmp_path / "log")

    return stage


@pytest.mark.parametrize("depth", [254, 1022, pytest.param(4094, marks=pytest.mark.slow)])
def test_the_first_blocked_frame_follows_the_depth(staged, depth):
    run = staged(depth + 400, steady(10), depth)
    found = saturation(run)
    assert (found.first_blocked_frame, found.in_flight) == approx((depth, depth), abs=3)
    assert found.naive_before_ms < 0.01
    assert (found.naive_after_ms, found.execute_before_ms, found.execute_after_ms) == approx((10, 10, 10), abs=0.02)
    assert run.frames.measured.peak("submit_ms") < 0.05


@pytest.mark.parametrize(
    ("cause", "hint", "frames", "work"),
    [
        ("full queue", "max_in_flight=2", 1500, lambda c, f: c.launch(1)),
        ("hidden synchronization", ".numpy()", 200, lambda c, f: (c.launch(1), f >= 100 and c.synchronize())),
        ("hidden synchronization", "frame 1:", 200, lambda c, f: (f and c.synchronize(), c.launch(1))),
        ("slow host", "sleep", 200, lambda c, f: (f >= 100 and c.sleep(5), c.launch(1))),
        ("slow host", "5.00 ms a frame to hand work over", 200, lambda c, f: (c.sleep(4.995), c.launch(1))),
        ("slow host", "compiling", 200, lambda c, f: (f == 100 and c.compile(900), c.launch(1))),
        ("slow host", "sleep", 200, lambda c, f: (f == 150 and c.sleep(50), c.launch(1))),
        ("device work grew", "from 1.00 ms to 5.00 ms", 200, lambda c, f: c.launch(1 if f < 100 else 5)),
    ],
)
def test_each_look_alike_is_named_alone(staged, cause, hint, frames, work):
    (finding,) = diagnose(staged(frames, submitting(work)))
    assert finding.cause == cause
    assert hint in finding.text


def test_a_queue_that_fills_inside_one_scope_is_a_full_queue(staged):
    run = staged(10, submitting(lambda clock, _: [clock.launch(0.1) for _ in range(3000)]))
    assert [finding.cause for finding in diagnose(run)] == ["full queue"]


def test_a_slow_launch_on_the_way_up_is_not_saturation(staged):
    def work(clock, frame):
        clock.LAUNCH = 400_000 if frame == 200 else 5_000
        clock.launch(10)

    assert saturation(staged(1100, submitting(work))).first_blocked_frame == approx(1022, abs=2)


@pytest.mark.parametrize("options", [{"mode": "sync"}, {"max_in_flight": 2}])
def test_a_healthy_run_has_no_findings_doubts_or_spikes(staged, options):
    run = staged(500, steady(10), **options)
    assert (diagnose(run), doubts(run), spikes(run)[0]) == ([], [], 0)
    assert summarize(run).elapsed_ms == approx(5000, rel=0.002)


def overlapped(device_ms, host_ms, wait=False):
    def body(recorder, clock, frame):
        steady(device_ms)(recorder, clock, frame)
        with recorder.scope("host"):
            clock.sleep(host_ms)
        if wait:
            recorder.wait()

    return body


def two_streams(recorder, clock, frame):
    for name, ms in (("long", 8), ("short", 3)):
        with recorder.submit(name, stream=name):
            clock.launch(ms, name)
    recorder.wait()


def nested(recorder, clock, frame):
    with recorder.submit():
        for _ in range(4):
            overlapped(0.5, 2)(recorder, clock, frame)


@pytest.mark.parametrize(
    ("body", "options", "on_path", "waiting", "idle"),
    [
        (overlapped(2, 8), {}, {"host": 8}, 0, 6),
        (overlapped(8, 2), {}, {"step": 8}, 6, 0),
        (overlapped(8, 2), {"depth": 40}, {"step": 8}, 6, 0),
        (overlapped(8, 2), {"max_in_flight": 2}, {"step": 8}, 6, 0),
        (overlapped(8, 5, wait=True), {}, {"step": 8}, 3, 0),
        (overlapped(8, 5), {"mode": "sync"}, {"step": 8, "host": 5}, 8, 5),
        (nested, {"mode": "sync"}, {"host": 8}, 0, 6),
        (two_streams, {}, {"long": 8}, 8, 0),
        (submitting(lambda clock, _: (clock.launch(8), clock.synchronize())), {}, {"step": 8}, 8, 0),
    ],
)
def test_the_critical_path(staged, body, options, on_path, waiting, idle):
    run = staged(100, body, **options)
    path = critical_path(run)
    assert {step.name: step.path_ms / 100 for step in path.steps if step.share > 0.01} == approx(on_path, abs=0.03)
    assert sum(step.path_ms for step in path.steps) == approx(summarize(run).elapsed_ms, rel=0.001)
    assert sum(step.waiting_ms for step in path.steps) / 100 == approx(waiting, abs=0.05)
    assert path.device_idle_ms / 100 == approx(idle, abs=0.05)


def test_the_path_is_split_among_kernels(staged):
    run = staged(1, steady(10), mode="sync")
    start = run.frames.detail[0]["scopes"][0]["device"][0]["start_ms"]
    rows = [[0, 1, start, 6.0], [2, 2, start + 1, 2.0], [1, 1, start + 7, 3.0]]
    run.add({"type": "activity", "complete": True, "names": ["a", "b", "overlapped"], "rows": rows}, b"")
    steps = {step.name: step.path_ms for step in critical_path(run).steps if step.share > 0.01}
    assert steps == approx({"step: a": 6, "step: b": 3, "step: between kernels": 1})


def test_a_spike_has_its_phase_and_the_pause_before_it(tmp_path):
    with recording(tmp_path / "log") as (recorder, clock):
        for frame in range(60):
            clock.sleep(5000 if frame == 20 else 10)
            with recorder.frame():
                steady(4 if frame == 20 else 1)(recorder, clock, frame)
                recorder.readback(np.zeros(10**7 * (5 if frame == 40 else 0), np.uint8))
    run = read_log(tmp_path / "log")
    assert [(s.frame, s.phase, round(s.idle_before_ms)) for s in spikes(run)[1]] == [
        (20, "execute", 5000),
        (40, "readback", 10),
    ]
    assert summarize(run).phases["wall"].max_ms < 6.1


@pytest.mark.parametrize(
    ("conditions", "word"),
    [
        ({"CUDA_LAUNCH_BLOCKING": "1"}, "CUDA_LAUNCH_BLOCKING"),
        ({"CUDA_SCALE_LAUNCH_QUEUES": "4x"}, "4x"),
        ({"other_processes": 2}, "2 other processes"),
        ({"throttled": ["heat"]}, "heat"),
        ({"profiler": "Nsight Systems"}, "Nsight Systems"),
    ],
)
def test_a_doubtful_condition_gets_one_warning(staged, conditions, word):
    run = staged(20, steady(10))
    run.add({"type": "conditions", **conditions}, b"")
    (doubt,) = doubts(run)
    assert word in doubt


@pytest.mark.parametrize(("cost", "word"), [(lambda f: 10 if f else 90, "Warm up"), (lambda f: 10 + f / 25, "drifted")])
def test_a_short_warmup_or_a_drift_gets_one_warning(staged, cost, word):
    (doubt,) = doubts(staged(100, submitting(lambda clock, frame: clock.launch(cost(frame))), mode="sync"))
    assert word in doubt


def test_a_garbage_collection_is_named(staged):
    def work(clock, frame):
        if frame == 50:
            for stage, pause in (("start", 200), ("stop", 0)):
                gc.callbacks[-1](stage, {})
                clock.sleep(pause)
        clock.launch(1)

    gc.disable()
    try:
        (finding,) = diagnose(staged(100, submitting(work)))
    finally:
        gc.enable()
    assert "collecting garbage" in finding.text
