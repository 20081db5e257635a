"""Communicating inside a submit scope, while the device idles."""

import time

import pytest
from loads import busy
from pytest import approx

pytestmark = [
    pytest.mark.gpu(shared=False),
    pytest.mark.parametrize("mode", ["sync", "async"]),
    pytest.mark.parametrize("source", ["CUPTI", "adapter"]),
]


@pytest.fixture(autouse=True)
def chosen_source(request, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")


def assert_execute(run, true_ms, tolerance, mode, source):
    if (mode, source) != ("async", "adapter"):
        assert run.execute == approx(true_ms, abs=tolerance)
        return
    # With no gate and no CUPTI, a span begins before the host has launched anything, and `unsure_ms` must say so.
    for frame in run.frames[2:]:
        assert frame["execute_ms"] - frame["unsure_ms"] < 1.01 * true_ms and frame["execute_ms"] > 0.99 * true_ms
    # The excess is no more than the host took outside its exchanges, however busy the host is.
    assert run.execute - true_ms < run.submit + run.other


def test_an_idle_device_is_not_execute(measure, mode, source):
    def body(recorder, frame):
        with recorder.submit():
            busy(3)
            with recorder.communicate():
                time.sleep(0.01)
            busy(2)

    run = measure(body=body, mode=mode)
    assert_execute(run, 5, 0.3, mode, source)
    assert 10 <= run.communicate < 12
    assert run.wait == approx(5 if mode == "sync" else 0, abs=0.4)


def test_many_steps_fold_into_a_few_entries(measure, mode, source):
    stopwatch_ms = [0.0] * 6

    def body(recorder, frame):
        with recorder.submit():
            for _ in range(30):
                busy(1)
                start = time.perf_counter()
                recorder.wait("step", meanwhile=lambda: time.sleep(0.0002))
                stopwatch_ms[frame] += 1e3 * (time.perf_counter() - start)
                with recorder.communicate("ghosts"):
                    time.sleep(0.0005)

    run = measure(body=body, mode=mode, frames=6)
    # A busy host oversleeps, and then really waits for longer than the kernels take. So a stopwatch gives the limit.
    assert all(frame["wait_ms"] <= limit for frame, limit in zip(run.frames, stopwatch_ms, strict=True))
    assert run.wait >= 27 and run.communicate >= 15
    assert_execute(run, 30, 3, mode, source)
    assert len(run.frames[-1]["scopes"]) < 8
    assert "hidden synchronization" not in run.causes
