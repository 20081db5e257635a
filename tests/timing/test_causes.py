"""Time that is neither launching nor executing gets its own name, its line, and advice that fits."""

import gc
import sys
from contextlib import ExitStack, nullcontext

import pytest
from pytest import approx
from virtual import WARP_ONLY, VirtualGpu, record, recording, steady, submitting

import timing
from timing.__main__ import main
from timing.analysis.compare import change_in
from timing.analysis.critical_path import critical_path
from timing.analysis.regression import what_grew
from timing.analysis.scopes import named_scopes
from timing.log.reader import read_log
from timing.report.sections import describe
from timing.report.terminal import as_text
from timing.sources.calls import Kind

both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


def this_line():
    return sys._getframe(1).f_lineno


def report(log):
    return " ".join(as_text(describe(read_log(log), details=True)).split())


def loading(log, load_ms, **options):
    with recording(log, **options) as (recorder, clock):
        for _ in range(40):
            clock.sleep(load_ms)
            with recorder.frame(), recorder.submit("train"):
                clock.launch(10)
    return recorder.summary


@both_modes
def test_a_loop_that_waits_for_its_data_is_bound_between_frames(log, mode):
    summary = loading(log, 50, mode=mode)
    assert (summary["bound"], summary["between_frames"]["median_ms"]) == ("host", approx(50))
    assert "between frames" in summary["verdict"]


def test_a_slower_loader_fails_a_comparison_unless_the_run_is_paced(tmp_path, capsys):
    for paced, status in (({}, 1), ({"rate_hz": 10}, 0)):
        for name, load_ms in (("a", 1), ("b", 50)):
            summary = loading(tmp_path / name, load_ms, parameters=paced)
        assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--fail-above=5%"]) == status
        assert summary["bound"] == ("device" if paced else "host")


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


def loading_in_a_scope(log, load_ms):
    with recording(log) as (recorder, clock):
        for _ in range(40):
            with recorder.scope("load"):
                clock.sleep(load_ms)
            with recorder.frame(), recorder.submit("train"):
                clock.launch(10)
    return recorder.summary


def test_a_scope_between_frames_is_time_between_frames_and_is_named(log):
    summary = loading_in_a_scope(log, 50)
    assert (summary["bound"], summary["between_frames"]["median_ms"]) == ("host", approx(50))
    assert "Most of that is the scope 'load'" in summary["verdict"]
    assert "work outside frames 50.0 ms" in report(log)  # The first load came before any frame.
    assert [(scope.calls, scope.host_ms) for scope in named_scopes(read_log(log)) if scope.name == "load"] == [(39, 50)]


def test_a_scope_between_frames_counts_once_in_a_comparison(tmp_path, capsys):
    loading_in_a_scope(tmp_path / "a", 10)
    loading_in_a_scope(tmp_path / "b", 50)
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--fail-above=5%"]) == 1
    text = " ".join("".join(capsys.readouterr()).split())
    frames_ms = 40 * 10.005
    assert f"total wall is {(frames_ms + 39 * 50) / (frames_ms + 39 * 10) - 1:.1%} slower" in text
    assert "the scope 'load', from 9.75 ms to 48.8 ms" in text


@pytest.mark.parametrize(("launched_in", "bound", "words"), [("frame", "device", ""), ("aside", "unknown", "'test'")])
def test_a_wait_in_a_scope_between_frames_is_not_the_hosts_work(log, launched_in, bound, words):
    with recording(log, mode="async") as (recorder, clock):
        for _ in range(40):
            with recorder.frame(), recorder.submit():
                clock.launch(20 if launched_in == "frame" else 1)
            with recorder.submit("test"):
                if launched_in == "aside":
                    clock.launch(20)
                recorder.wait()
    assert recorder.summary["bound"] == bound and words in recorder.summary["verdict"]


def test_one_long_pause_is_named(log):
    with recording(log) as (recorder, clock):
        for frame in range(40):
            clock.sleep(1000 if frame == 21 else 0.1)
            with recorder.frame(), recorder.submit():
                clock.launch(5)
    assert "the longest was 1.00 s, before frame 21" in recorder.summary["verdict"]


@pytest.mark.parametrize("in_a_scope", [False, True])
def test_collecting_garbage_between_frames_gets_its_own_advice(log, in_a_scope):
    def slow_collection(stage, information):
        clock.sleep(50 * (stage == "start" and information["generation"] == 2))

    with recording(log) as (recorder, clock), ExitStack() as undoing:
        gc.callbacks.append(slow_collection)
        undoing.callback(gc.callbacks.remove, slow_collection)
        for _ in range(5):
            with recorder.scope("load") if in_a_scope else nullcontext():
                gc.collect()
            with recorder.frame(), recorder.submit():
                clock.launch(5)
    assert "between frames. Most of that is collecting garbage" in recorder.summary["verdict"]


def test_a_rare_scope_between_frames_has_its_true_mean_in_a_run_that_is_not_kept_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("timing.log.run.DETAILED_FRAMES", 20)
    for name, save_ms in (("a", 10), ("b", 50)):
        with recording(tmp_path / name) as (recorder, clock):
            for frame in range(100):
                with recorder.frame(), recorder.submit():
                    clock.launch(1)
                if frame % 10 == 5:
                    with recorder.scope("save"):
                        clock.sleep(save_ms)
    grown = what_grew([read_log(tmp_path / "a")], [read_log(tmp_path / "b")])
    assert grown == "the scope 'save', from 1.00 ms to 5.00 ms a frame on average"


def load_twice_before_each_frame(log, load_ms, name="load"):
    with recording(log, warmup=1) as (recorder, clock):
        for frame in range(100):
            for _ in range(2):
                with recorder.submit(name.format(frame)):
                    clock.launch(load_ms)
            with recorder.frame(), recorder.submit():
                clock.launch(1)


@pytest.mark.parametrize("name", ["load", "load {}"])
def test_scopes_between_frames_read_the_same_when_the_run_keeps_few_of_them(log, monkeypatch, name):
    def conclusions():
        return as_text(describe(read_log(log), details=False))

    load_twice_before_each_frame(log, 10, name)
    with_all_kept = conclusions()
    monkeypatch.setattr("timing.log.run.DETAILED_FRAMES", 20)
    assert conclusions() == with_all_kept and "work outside frames 20.0 ms" in with_all_kept


def test_a_comparison_counts_the_scopes_between_frames_that_the_run_does_not_keep(tmp_path, monkeypatch):
    monkeypatch.setattr("timing.log.run.DETAILED_FRAMES", 20)
    load_twice_before_each_frame(tmp_path / "a", 10)
    load_twice_before_each_frame(tmp_path / "b", 20)
    for limit in (50, 150, 1000):  # These sample the frames and the scopes between them, only the scopes, and nothing.
        monkeypatch.setattr("timing.log.reader._EXACT_FRAMES", limit)
        a, b = [read_log(tmp_path / "a")], [read_log(tmp_path / "b")]
        change = change_in("execute", a, b, is_total=True)
        assert (change.before_ms, change.after_ms) == approx((21, 41))
        assert what_grew(a, b) == "the scope 'load', from 20.0 ms to 40.0 ms a frame on average"


def checkpointing(log, saves, step_ms=lambda frame: 1, set_up_scopes=0):
    """`saves` has the length of the checkpoint before each of some frames [ms]."""
    with recording(log, warmup=2) as (recorder, clock):
        for _ in range(set_up_scopes):
            with recorder.scope("set up"):
                clock.sleep(1)
        for frame in range(102):
            if frame in saves:
                with recorder.submit("save"):
                    clock.launch(saves[frame])
            with recorder.frame(), recorder.submit("step"):
                clock.launch(step_ms(frame))
    return [read_log(log)]


@pytest.mark.parametrize("set_up_scopes", [0, 30])
def test_a_late_scope_between_frames_is_named_for_its_growth(tmp_path, monkeypatch, set_up_scopes):
    monkeypatch.setattr("timing.log.run.DETAILED_FRAMES", 20)
    a, b = (checkpointing(tmp_path / str(ms), {90: ms}, set_up_scopes=set_up_scopes) for ms in (100, 900))
    assert what_grew(a, b) == "the scope 'save', from 1.00 ms to 9.00 ms a frame on average"


def test_no_scope_is_blamed_for_growth_in_frames_that_are_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("timing.log.run.DETAILED_FRAMES", 20)
    a = checkpointing(tmp_path / "a", {5: 10})
    b = checkpointing(tmp_path / "b", {5: 11}, step_ms=lambda frame: 1 if frame < 50 else 9)
    assert what_grew(a, b) is None


@pytest.mark.parametrize("limit", [50, 1000])
def test_the_pause_before_the_first_measured_frame_counts_and_earlier_ones_do_not(tmp_path, monkeypatch, limit):
    monkeypatch.setattr("timing.log.reader._EXACT_FRAMES", limit)
    run = checkpointing(tmp_path / "a", {0: 7000, 1: 3000, 2: 100})
    assert change_in("execute", run, run, is_total=True).before_ms == approx(2)
    assert run[0].pauses.total("execute_ms") == approx(100)


def test_scopes_with_ever_new_names_are_totalled_in_bounded_memory(log, monkeypatch):
    monkeypatch.setattr("timing.log.pauses._MOST_NAMES", 5)
    load_twice_before_each_frame(log, 10, "load {}")
    pauses = read_log(log).pauses
    assert (len(pauses.by_name), pauses.total("execute_ms")) == (6, approx(99 * 20))
