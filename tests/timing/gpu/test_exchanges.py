"""Communicating inside a submit scope, while the device idles."""

import time
from collections import Counter
from contextlib import contextmanager

import pytest
from loads import busy
from pytest import approx

from timing.clocks import driver

pytestmark = [
    pytest.mark.gpu(shared=False),
    pytest.mark.parametrize("mode", ["sync", "async"]),
    pytest.mark.parametrize("source", ["CUPTI", "adapter"]),
]


@pytest.fixture(autouse=True)
def chosen_source(request, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")


@contextmanager
def stopwatch(totals_ms, frame):
    start = time.perf_counter()
    yield
    totals_ms[frame] += 1e3 * (time.perf_counter() - start)


def assert_execute(run, true_ms, tolerance, mode, source, paused_ms):
    if (mode, source) != ("async", "adapter"):
        assert run.execute == approx(true_ms, abs=tolerance)
        return
    # Without CUPTI, a span begins before the host has launched anything, and `unsure_ms` must say so.
    for frame in run.frames[2:]:
        assert frame["execute_ms"] - frame["unsure_ms"] < 1.01 * true_ms and frame["execute_ms"] > 0.99 * true_ms
        # However busy the host is, the excess is no more than it took outside its exchanges and waits.
        assert frame["execute_ms"] - true_ms < frame["wall_ms"] - paused_ms[frame["frame"]]


def test_an_idle_device_is_not_execute(measure, mode, source):
    asleep_ms = Counter()

    def body(recorder, frame):
        with recorder.submit():
            busy(3)
            with recorder.communicate(), stopwatch(asleep_ms, frame):
                time.sleep(0.01)
            busy(2)

    run = measure(body=body, mode=mode)
    assert_execute(run, 5, 0.3, mode, source, asleep_ms)
    assert 10 <= run.communicate < 12
    assert run.wait == approx(5 if mode == "sync" else 0, abs=0.4)


def test_many_steps_fold_into_a_few_entries(measure, monkeypatch, mode, source):
    waited_ms, asleep_ms, least_ms = Counter(), Counter(), Counter()
    times, synchronize = {}, driver.synchronize

    def meanwhile():
        times["began"] = time.perf_counter()
        time.sleep(0.0002)

    def noting_synchronize(context):
        synchronize(context)
        times["finished"] = time.perf_counter()

    monkeypatch.setattr(driver, "synchronize", noting_synchronize)

    def body(recorder, frame):
        with recorder.submit():
            for _ in range(30):
                busy(1)
                with stopwatch(waited_ms, frame):
                    recorder.wait("step", meanwhile=meanwhile)
                least_ms[frame] += 1e3 * (times.pop("finished") - times["began"])
                with recorder.communicate("ghosts"), stopwatch(asleep_ms, frame):
                    time.sleep(0.0005)

    run = measure(body=body, mode=mode, frames=6)
    # A host that oversleeps waits for longer than the kernels take, and a slow one for less. So clocks give the limits.
    assert all(least_ms[frame["frame"]] <= frame["wait_ms"] <= waited_ms[frame["frame"]] for frame in run.frames)
    assert run.communicate >= 15
    assert_execute(run, 30, 3, mode, source, asleep_ms + waited_ms)
    assert len(run.frames[-1]["scopes"]) < 8
    assert "hidden synchronization" not in run.causes
