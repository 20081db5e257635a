"""Programs that wait, pause, copy and use threads in the middle of a scope, on the virtual clock."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from virtual import WARP_ONLY, VirtualGpu, record, recording, records, steady, submitting

from timing.analysis.doubts import doubts
from timing.analysis.saturation import diagnose
from timing.log.reader import read_log
from timing.sources.calls import Kind
from timing.support.overlap import Coverage, covered, merged

both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def summary(log):
    return records(log, "summary")[0]


@both_modes
def test_a_wait_inside_a_scope_is_a_hidden_wait(log, mode):
    frame = record(log, 9, submitting(lambda clock, _: (clock.launch(10), clock.synchronize())), mode=mode)[-1]
    counted = [frame[key] for key in ("execute_ms", "wait_ms", "hidden_sync_ms", "submit_ms")]
    assert counted == approx([10, 10, 10, 0], abs=0.02)
    assert summary(log)["bound"] == "device"


@both_modes
def test_a_sleep_after_a_wait_is_not_execute(log, mode):
    def work(clock, _):
        clock.launch(1)
        clock.synchronize()
        clock.sleep(20)
        clock.launch(1)

    (frame,) = record(log, 1, submitting(work), mode=mode)
    assert (frame["execute_ms"], frame["submit_ms"]) == approx((2, 20), abs=0.03)


@both_modes
def test_a_pause_between_launches_is_never_execute(log, mode):
    work = submitting(lambda clock, _: (clock.launch(1), clock.sleep(5), clock.launch(1), clock.sleep(3)))
    assert [(frame["execute_ms"], frame["unsure_ms"]) for frame in record(log, 3, work, mode=mode)] == [(2, 0)] * 3


@both_modes
def test_a_queued_copy_to_the_host_is_readback(log, mode):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(1)
            clock.launch(5, kind=Kind.QUEUED_READBACK, nbytes=256 << 20)
            clock.launch(1)
        recorder.wait()

    frame = record(log, 5, body, mode=mode)[-1]
    assert (frame["execute_ms"], frame["readback_ms"], frame["wait_ms"]) == approx((2, 5, 2), abs=0.03)
    assert frame["readback_bytes"] == 256 << 20
    assert "Readback bounds" in summary(log)["verdict"]


def test_a_free_is_a_wait_only_while_the_device_works(log):
    def work(clock, _):
        clock.launch(4)
        clock.call(Kind.FREE, 7)

    (frame,) = record(log, 1, submitting(work))
    assert (frame["wait_ms"], frame["allocate_ms"]) == approx((4, 3), abs=0.02)


def test_polling_in_a_tight_loop_is_waiting(log):
    def work(clock, _):
        clock.launch(8)
        clock.synchronize(Kind.POLL)

    (frame,) = record(log, 1, submitting(work))
    assert (frame["execute_ms"], frame["wait_ms"], frame["submit_ms"]) == approx((8, 8, 0), abs=0.05)


def test_the_cost_of_many_scopes_is_the_timers(log):
    def body(recorder, clock, frame):
        for _ in range(200):
            steady(0.04)(recorder, clock, frame)

    clock = VirtualGpu()
    clock.SCOPE = 80_000
    frame = record(log, 6, body, clock)[-1]
    assert (frame["execute_ms"], frame["submit_ms"], frame["overhead_ms"]) == approx((8, 1, 16))
    assert summary(log)["bound"] == "device"
    run = read_log(log)
    assert diagnose(run) == []
    assert ["Timing costs 16.0 ms" in doubt for doubt in doubts(run)] == [True]


@pytest.mark.parametrize(("host_ms", "bound"), [(0.05, "unknown"), (0.2, "host")])
def test_a_costly_timer_does_not_decide_a_close_race(log, host_ms, bound):
    def body(recorder, clock, frame):
        for _ in range(50):
            submitting(lambda clock, _: (clock.sleep(host_ms), clock.launch(0.04)))(recorder, clock, frame)

    clock = VirtualGpu()
    clock.SCOPE = 80_000
    record(log, 6, body, clock)
    assert summary(log)["bound"] == bound


@both_modes
def test_another_threads_work_is_timed(log, mode):
    work = submitting(lambda clock, _: (clock.launch(0.5), on_another_thread(lambda: clock.launch(10, "side"))))
    frames = record(log, 8, work, mode=mode)
    assert frames[-1]["execute_ms"] == approx(10, abs=0.02)
    assert summary(log)["bound"] == "device"


def test_joining_a_thread_that_waits_does_not_blame_the_host(log):
    work = submitting(lambda clock, _: on_another_thread(lambda: (clock.launch(10, "side"), clock.synchronize())))
    frames = record(log, 8, work)
    assert frames[-1]["thread_wait_ms"] == approx(10, abs=0.02)
    assert (summary(log)["bound"], diagnose(read_log(log))) == ("device", [])


@pytest.mark.parametrize("use", ["frame", "submit", "render", "wait"])
def test_a_second_thread_is_refused_while_a_frame_is_open(log, use):
    def intrude():
        with getattr(recorder, use)():
            pass

    with recording(log) as (recorder, clock):
        with recorder.frame(), recorder.submit():
            clock.launch(3)
            with pytest.raises(RuntimeError, match="another thread has a frame"):
                on_another_thread(intrude)
        on_another_thread(lambda: steady(5)(recorder, clock, 0))
    assert [each["execute_ms"] for each in records(log) + records(log, "aside")] == [3, 5]


@both_modes
def test_a_finalizer_that_asks_for_the_last_frame_inside_the_timers_own_work_does_no_harm(log, mode):
    class Interrupted(VirtualGpu):
        def gather(self, ready, until, is_urgent):
            _ = recorders and recorders[0].last_frame
            return super().gather(ready, until, is_urgent)

    recorders = []

    def body(recorder, clock, frame):
        recorders[:] = [recorder]
        steady(1)(recorder, clock, frame)
        steady(7)(recorder, clock, frame)

    assert [frame["execute_ms"] for frame in record(log, 5, body, Interrupted(), mode=mode)] == [8] * 5


def test_a_copy_that_hides_behind_a_kernel_does_not_bound_the_run(log):
    work = submitting(lambda clock, _: (clock.launch(8, "side", Kind.QUEUED_READBACK, 1 << 28), clock.launch(10)))
    frame = record(log, 8, work)[-1]
    assert (frame["wait_ms"], frame["overlapped_readback_ms"]) == approx((10, 8), abs=0.05)
    assert summary(log)["bound"] == "device"


@both_modes
def test_a_render_scopes_kernels_are_not_the_next_steps_wait(log, mode):
    def body(recorder, clock, frame):
        steady(10)(recorder, clock, frame)
        with recorder.render():
            clock.launch(9)

    frame = record(log, 3, body, mode=mode)[-1]
    if mode == "sync":
        assert (frame["execute_ms"], frame["wait_ms"], frame["render_ms"]) == approx((10, 10, 9), abs=0.03)
    else:
        assert frame["untimed_launches"] == 1


def test_launches_between_frames_are_counted_despite_a_wait_there(log):
    with recording(log) as (recorder, clock):
        for frame in range(4):
            with recorder.frame():
                steady(2)(recorder, clock, frame)
            clock.launch(10)
            recorder.wait()
    assert [frame["untimed_launches"] for frame in records(log)] == [0, 1, 1, 1]


def test_host_work_between_polls_of_an_idle_device_is_not_waiting(log):
    def work(clock, _):
        clock.launch(1)
        clock.call(Kind.POLL, 15)

    (frame,) = record(log, 1, submitting(work))
    assert frame["wait_ms"] < 1.2


def test_the_run_goes_on_after_ctrl_c_in_the_wait_for_a_free_frame(log):
    class Interrupted(VirtualGpu):
        def mark_launches(self, since, others):
            markers = super().mark_launches(since, others)
            if frame == 1:
                finish = markers[0].wait
                markers[0].wait = lambda: (setattr(markers[0], "wait", finish), signal.raise_signal(signal.SIGINT))
            return markers

    with recording(log, Interrupted(), mode="async", max_in_flight=1) as (recorder, clock):
        for frame in range(4):
            with suppress(KeyboardInterrupt), recorder.frame():
                steady(5)(recorder, clock, frame)
    assert [frame["execute_ms"] for frame in records(log)] == approx([5, 5, 0, 5], abs=0.02)


def test_waiting_for_unseen_work_has_no_verdict(log):
    def body(recorder, clock, frame):
        clock.foreign_launch(10, "side")
        steady(0.5)(recorder, clock, frame)
        recorder.wait()

    record(log, 8, body, VirtualGpu(unseen=WARP_ONLY))
    assert summary(log)["bound"] == "unknown"
    assert WARP_ONLY in summary(log)["verdict"]


@both_modes
def test_a_host_that_starves_the_device_is_named_unless_only_events_time_it(log, mode):
    def work(launch):
        return submitting(lambda clock, _: [(launch(clock, 0.001), clock.sleep(0.03)) for _ in range(100)])

    record(log, 8, work(VirtualGpu.launch), mode=mode)
    assert (summary(log)["bound"], summary(log)["phases"]["execute"]["median_ms"]) == ("host", approx(0.1))
    assert "100 launches, at 35.0 µs each, so fuse them or capture a graph" in summary(log)["verdict"]
    record(log, 8, work(VirtualGpu.foreign_launch), VirtualGpu(unseen=WARP_ONLY), mode=mode)
    assert summary(log)["bound"] == "unknown"
    assert "may be the device waiting for its next launch" in summary(log)["verdict"]


@given(st.floats(0, 20), st.floats(0, 20), st.floats(0, 20), st.sampled_from(["sync", "async"]))
def test_a_verdict_agrees_with_its_table(tmp_path_factory, kernel, host, drawing, mode):
    def body(recorder, clock, frame):
        steady(kernel)(recorder, clock, frame)
        clock.sleep(host)
        with recorder.render():
            clock.sleep(drawing)

    log = tmp_path_factory.mktemp("logs") / "run.jsonl"
    record(log, 30, body, mode=mode)
    if kernel > host + drawing + 0.1:
        assert summary(log)["bound"] == "device"
    elif max(host, drawing) > kernel + 0.1 and 0.9 * (host + drawing) > kernel + 0.1:  # nearer than that is a tie
        assert summary(log)["bound"] == "host"
        assert summary(log)["verdict"].startswith("Rendering") == (drawing > host) or abs(drawing - host) < 0.1


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 15)), max_size=20))
def test_overlapping_work_counts_once(work):
    intervals = [(start, start + length) for start, length in work]
    instants = {instant for start, end in intervals for instant in range(start, end)}
    coverage = Coverage()
    total = 0
    for pair in zip(intervals[::2], intervals[1::2] + intervals[-1:], strict=False):
        total += coverage.uncovered(merged(list(pair)))
        coverage.add(merged(list(pair)))
    assert total == covered(intervals, 0) == len(instants)


@both_modes
@pytest.mark.parametrize("how", ["wait", "readback"])
def test_the_timers_own_time_ahead_of_a_wait_is_not_submit(log, mode, how):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(5)
            clock.SCOPE = 1_000_000
            recorder.wait() if how == "wait" else recorder.readback(np.zeros(1))
            del clock.SCOPE

    (frame,) = record(log, 1, body, mode=mode)
    assert (frame["submit_ms"], frame["overhead_ms"], frame["wait_ms"]) == approx((0, 1, 4), abs=0.01)


def test_opening_a_scopes_bracket_again_is_not_submit(log):
    class SlowBrackets(VirtualGpu):
        def open_bracket(self, stream):
            self.sleep(1)

    def body(recorder, clock, frame):
        with recorder.submit(), recorder.communicate():
            pass

    (frame,) = record(log, 1, body, SlowBrackets(unseen=WARP_ONLY), mode="async")
    assert (frame["submit_ms"], frame["overhead_ms"]) == approx((0, 2), abs=0.01)


def test_launches_that_a_closed_recorder_never_got_are_not_anothers(tmp_path):
    """The source holds every call back until the other thread's recorder has given up and closed."""

    class Stuck(VirtualGpu):
        is_stuck = True

        def gather(self, ready, until, is_urgent):
            return 0 if self.is_stuck else super().gather(ready, until, is_urgent)

        def pause(self, seconds):
            self.sleep(1000)

    def other_program():
        with recording(tmp_path / "other.jsonl", clock, mode="async") as (other, _), other.frame(), other.submit():
            clock.launch(3, "side")

    with recording(tmp_path / "own.jsonl", clock := Stuck(), mode="async") as (recorder, _):
        with recorder.frame(), recorder.submit():
            clock.launch(1)
            on_another_thread(other_program)
        clock.is_stuck = False
    (own,), (other,) = (records(tmp_path / name) for name in ("own.jsonl", "other.jsonl"))
    assert (own["execute_ms"], own.get("unseen"), other["unseen"]) == (1, None, 1)
