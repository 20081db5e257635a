"""Time that is neither launching nor executing gets its own name, its line, and advice that fits."""

import sys

import pytest
from pytest import approx
from virtual import WARP_ONLY, VirtualGpu, record, recording, report, steady, submitting

import timing
from timing.analysis.critical_path import critical_path
from timing.analysis.scopes import named_scopes
from timing.log.reader import read_log
from timing.report.sections import describe
from timing.report.terminal import as_text
from timing.sources.calls import Kind

both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


def this_line():
    return sys._getframe(1).f_lineno


@both_modes
def test_an_upload_is_a_phase_with_its_bytes_and_its_line(log, mode):
    def work(clock, _):
        clock.blocking_copy(Kind.UPLOAD, 12, 128_000_000)
        clock.launch(0.1)

    frame = record(log, 10, submitting(work), mode=mode)[-1]
    assert (frame["upload_ms"], frame["submit_ms"], frame["execute_ms"]) == approx((12, 0, 0.1), abs=0.11)
    assert frame["upload_bytes"] == 128_000_000
    verdict = timing.read(log).summary["verdict"]
    assert "Uploads bound this run: copying 128 MB a frame" in verdict and "graph" not in verdict


def test_an_upload_behind_a_kernel_first_waits(log):
    work = submitting(lambda clock, _: (clock.launch(5), clock.blocking_copy(Kind.UPLOAD, 1, 1000)))
    frame = record(log, 3, work)[-1]
    assert (frame["wait_ms"], frame["upload_ms"]) == approx((5, 1), abs=0.01)


def test_a_queued_upload_that_hides_behind_a_kernel_does_not_bound_the_run(log):
    work = submitting(lambda clock, _: (clock.launch(5), clock.launch(3, "side", Kind.QUEUED_UPLOAD, 1000)))
    frame = record(log, 5, work)[-1]
    assert (frame["upload_ms"], frame["overlapped_upload_ms"], frame["execute_ms"]) == approx((3, 3, 5))
    assert timing.read(log).summary["bound"] == "device"


def test_allocations_are_not_submit(log):
    work = submitting(lambda clock, _: (clock.call(Kind.ALLOCATE, 2, 1000), clock.launch(0.1)))
    frame = record(log, 10, work)[-1]
    assert (frame["allocations"], frame["allocate_ms"], frame["submit_ms"]) == approx((1, 2, 0.005))
    assert "Allocation bounds this run" in report(log) and "graph" not in report(log)


@pytest.mark.parametrize(
    ("launches", "own_ms", "advice"),
    [(100, 0, "capture a graph"), (1, 0, "more work"), (3, 20, "the program's own code")],
)
def test_advice_on_slow_submission_follows_the_launches(log, launches, own_ms, advice):
    work = submitting(lambda clock, _: [(clock.launch(0.001), clock.sleep(own_ms)) for _ in range(launches)])
    record(log, 10, work, mode="async")
    assert advice in timing.read(log).summary["verdict"]


@pytest.mark.parametrize(
    ("header", "parameters", "advice"),
    [
        ({}, {}, "max_in_flight=2"),
        ({}, {"example": "dem"}, "--max-in-flight 2"),
        ({"frames_by": "a timer"}, {}, "wait once"),
    ],
    ids=["a recorder", "an example", "timing run"],
)
def test_advice_on_a_full_queue_is_one_that_the_user_can_follow(log, header, parameters, advice):
    record(log, 200, steady(1), VirtualGpu(depth=64), mode="async", parameters=parameters)
    run = read_log(log)
    run.header.update(header)
    text = " ".join(as_text(describe(run)).split())
    assert advice in text and text.count("flight 2") + text.count("flight=2") == (not header)


def test_waits_are_added_up_by_line_across_frames_and_between_them(log, monkeypatch):
    monkeypatch.setattr("timing.sources.sites._ownership", lambda file: 0 if file == __file__ else 2)
    monkeypatch.setattr("timing.sources.sites._known_stacks", {})
    with recording(log) as (recorder, clock):
        for frame in range(30):
            with recorder.frame(), recorder.submit():
                clock.launch(2)
                first, _ = this_line(), clock.blocking_copy(Kind.READBACK, 0.5, 8)
            if frame % 5 == 0:
                clock.launch(20)
                second, _ = this_line(), clock.synchronize()
    rows = [(row["file"], row["line"], row["calls"], row["total_ms"], row["bytes"]) for row in timing.read(log).waits]
    assert rows == [(__file__, second, 6, approx(120), 0), (__file__, first, 30, approx(75), 240)]
    assert f"test_causes.py:{first} 30 75.0 2.50 240 B" in report(log)


def test_each_scope_has_its_p99(log):
    record(log, 101, submitting(lambda clock, frame: clock.launch(9 if frame % 50 == 0 else 1)))
    step = named_scopes(read_log(log))[0]
    assert (step.execute_ms, step.execute_p99_ms) == approx((1, 9))


@pytest.mark.parametrize("every", [1, 2])
def test_work_that_was_not_seen_is_never_a_small_time(log, every):
    def work(clock, frame):
        clock.launch(0.1)
        clock.call(Kind.LOST, 0.005) if frame % every == 0 else clock.launch(3)

    record(log, 10, submitting(work))
    if every == 1:
        assert "execute unseen unseen" in report(log) and timing.read(log).summary["unseen_frames"] == 10
    else:
        assert timing.read(log).summary["phases"]["execute"]["median_ms"] == approx(3.1)
        assert "unseen in 5 frames" in report(log)


def test_a_verdict_that_events_cannot_give_says_what_was_not_seen(log):
    record(log, 10, submitting(lambda clock, _: clock.sleep(5)), VirtualGpu(unseen=WARP_ONLY))
    assert WARP_ONLY in timing.read(log).summary["verdict"]


def test_the_shares_of_an_async_table_add_up_with_the_final_drain(log):
    record(log, 20, steady(5), mode="async")
    summary = timing.read(log).summary
    drain_share = summary["drain_ms"] / summary["elapsed_ms"]
    assert summary["phases"]["wall"]["share"] + drain_share == approx(1)
    assert f"final drain {drain_share:.1%}" in report(log)


def test_the_path_crosses_to_the_device_past_a_copy_that_divides_the_wait(log):
    """JAX copies a result on a thread of its own, in the middle of the program's wait."""

    def work(clock, _):
        clock.launch(5)
        start = clock.time
        clock.sleep(5.3)
        copy = clock.launch(0.002, "side", Kind.QUEUED_READBACK, 4)
        clock._unreported[-1] = copy._replace(thread=1)
        clock.sleep(0.2)
        clock._report(Kind.WAIT, start)

    record(log, 10, submitting(work), mode="async")
    longest = critical_path(read_log(log)).steps[0]
    assert (longest.side, longest.path_ms) == ("device", approx(50, abs=0.1))
