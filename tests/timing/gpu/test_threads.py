"""Threads, signals and finalizers beside a recorder."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import warp as wp
from loads import busy, cupy_busy, near, torch_busy
from pytest import approx

import timing

pytestmark = pytest.mark.gpu(shared=False)
both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


@both_modes
@pytest.mark.parametrize("then", ["returns", "waits"])
def test_a_worker_threads_stream_is_timed(measure, mode, then):
    side = wp.Stream()

    def job():
        busy(10, stream=side)
        if then == "waits":
            wp.synchronize_stream(side)

    with ThreadPoolExecutor(1) as pool:
        run = measure(lambda _: pool.submit(job).result(), mode=mode)
    assert (run.execute, run.bound) == (approx(10, abs=0.3), "device")
    assert "slow host" not in run.causes


def test_a_worker_is_timed_outside_any_scope(measure):
    side = wp.Stream()
    with ThreadPoolExecutor(1) as pool:
        run = measure(body=lambda recorder, _: (pool.submit(busy, 10, stream=side).result(), recorder.wait()))
    assert (run.execute, run.bound) == (approx(10, abs=0.3), "device")


def test_the_per_thread_default_stream_is_timed(measure, cupy):
    def job():
        with cupy.cuda.Stream.ptds:
            cupy_busy(3)
            cupy_busy(2)

    with ThreadPoolExecutor(1) as pool:
        assert measure(lambda _: pool.submit(job).result()).execute == near(5)


def test_autograds_own_thread_is_timed(measure, torch):
    class Slow(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            return value.clone()

        @staticmethod
        def backward(context, gradient):
            torch_busy(6)
            return gradient

    value = torch.ones(4, device="cuda", requires_grad=True)
    run = measure(lambda _: Slow.apply(value).sum().backward())
    assert (run.execute, run.bound) == (near(6), "device")


def test_two_threads_each_have_a_recorder():
    def run(ms):
        side = wp.Stream("cuda")
        with timing.Recorder(device="cuda", output="none") as recorder:
            ready.wait()
            for _ in range(20):
                with recorder.frame(), recorder.submit():
                    busy(ms, stream=side)
            ready.wait()
        return recorder.summary["phases"]["execute"]["median_ms"]

    ready = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, [2, 5])) == [near(2), near(5)]


def test_two_recorders_on_one_stream_say_so():
    def run(ms):
        with timing.Recorder(device="cuda", output="none") as recorder:
            ready.wait()
            for _ in range(5):
                with recorder.frame(), recorder.submit():
                    busy(ms)
                    ready.wait()
                    busy(ms)
                    ready.wait()
        return recorder.summary["verdict"]

    ready = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        assert all("launched on the same stream" in verdict for verdict in pool.map(run, [1, 3]))


@both_modes
def test_finalizers_that_free_memory_and_streams_may_run_at_any_moment(measure, mode):
    def work(_):
        side = wp.Stream()
        busy(1, stream=side)
        cycle = [side, wp.empty(8, device="cpu", pinned=True)]
        cycle.append(cycle)
        del side, cycle
        busy(1)

    usual = gc.get_threshold()
    gc.set_threshold(20, 1, 10**6)
    try:
        run = measure(work, frames=60, mode=mode)
    finally:
        gc.set_threshold(*usual)
    assert 1 <= run.execute < 2.3
    assert run.table.peak("wall_ms") < 200


def test_a_signal_during_a_wait_reaches_the_program(measure, alarm, torch):
    def work(frame):
        if frame == 3:
            with pytest.raises(KeyboardInterrupt):
                alarm(0.02)
                busy(60)
                torch.cuda.synchronize()
                time.sleep(1)
        busy(1)

    run = measure(work)
    assert [frame["execute_ms"] for frame in run.frames[3:5]] == [near(61), near(1)]
