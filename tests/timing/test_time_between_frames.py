"""The time between frames, and the scopes in it: in the summary, the advice and comparisons."""

import gc
from contextlib import ExitStack, nullcontext

import pytest
from pytest import approx
from virtual import recording, report

from timing.__main__ import main
from timing.analysis.compare import change_in
from timing.analysis.regression import what_grew
from timing.analysis.scopes import named_scopes
from timing.log.reader import read_log
from timing.report.sections import describe
from timing.report.terminal import as_text

both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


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
    # The limits sample the frames and the scopes between them, only the scopes, and nothing.
    for limit in (50, 150, 1000):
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
