import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from virtual import VirtualGpu, record, recording, records, steady

import timing

HOST = ("submit", "blocked", "wait", "readback", "render", "other")


def test_a_host_gap_is_not_execute(log):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(1)
            clock.sleep(20)
            clock.launch(1)

    (frame,) = record(log, 1, body)
    assert (frame["submit_ms"], frame["execute_ms"], frame["wait_ms"]) == approx((20, 2, 1), abs=0.02)
    assert [span["execute_ms"] for span in frame["scopes"][0]["device"]] == [1, 1]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_readback_does_not_absorb_the_devices_time(log, mode):
    def body(recorder, clock, frame):
        steady(100)(recorder, clock, frame)
        recorder.readback(np.zeros(10**7, np.uint8))
        with recorder.render():
            clock.sleep(3)

    (frame,) = record(log, 1, body, mode=mode)
    assert (frame["wait_ms"], frame["readback_ms"], frame["render_ms"]) == approx((100, 1, 3), abs=0.02)
    assert records(log, "summary")[0]["readback_gb_per_s"] == approx(10)


def test_render_waits_first_in_sync_mode(log):
    def body(recorder, clock, frame):
        clock.launch(50)
        with recorder.render():
            clock.foreign_synchronize()

    (frame,) = record(log, 1, body)
    assert (frame["wait_ms"], frame["render_ms"], frame["execute_ms"]) == approx((50, 0, 50), abs=0.02)


def test_nested_scopes_count_once(log):
    def body(recorder, clock, frame):
        with recorder.submit("outer"):
            clock.launch(1)
            with recorder.submit("inner"):
                clock.launch(2)
            recorder.readback(np.zeros(10**7, np.uint8))
            clock.launch(4)

    (frame,) = record(log, 1, body)
    executes = {scope["name"]: scope["execute_ms"] for scope in frame["scopes"] if "execute_ms" in scope}
    assert executes == {"outer": 7, "inner": 2}
    assert (frame["execute_ms"], frame["readback_ms"]) == (7, 1)
    assert frame["submit_ms"] < 0.1


def test_work_on_another_stream_is_followed(log):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(3)
            clock.launch(5, stream="side")

    (frame,) = record(log, 1, body)
    spans = {span["stream"]: span["execute_ms"] for span in frame["scopes"][0]["device"]}
    assert spans == {"cuda:0 stream 7": 3, "cuda:0 stream 13": 5}
    assert frame["execute_ms"] == approx(5.005)


def test_scopes_survive_an_exception(log):
    def body(recorder, clock, frame):
        with pytest.raises(KeyError), recorder.scope("host"), recorder.submit():
            clock.launch(2)
            raise KeyError

    assert [frame["execute_ms"] for frame in record(log, 3, body)] == [2, 2, 2]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "interrupted"), (ZeroDivisionError, "failed")])
def test_an_abandoned_run_leaves_a_whole_log(log, error, status):
    with pytest.raises(error), recording(log, mode="async") as (recorder, clock), recorder.frame(), recorder.submit():
        clock.launch(2)
        raise error
    assert records(log)[0]["execute_ms"] == approx(2, abs=0.01)
    assert records(log, "summary")[0]["status"] == status


@pytest.mark.parametrize(
    ("disturb", "host_ms"),
    [
        (lambda clock: clock.synchronize(), 0),
        (lambda clock: clock.compile(900), 900),
        (lambda clock: clock.sleep(300), 300),
        (lambda clock: [clock.launch(0) for _ in range(3000)], 15),
    ],
)
def test_nothing_in_a_scope_stalls_or_miscounts(log, disturb, host_ms):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(1)
            if frame == 1:
                disturb(clock)
            clock.launch(1)

    frames = record(log, 3, body, VirtualGpu(254))
    assert [frame["execute_ms"] for frame in frames] == [2] * 3
    assert host_ms + 1 <= frames[1]["wall_ms"] < host_ms + 2.2


def test_async_adds_no_synchronization_and_shows_the_drain(log):
    clock = VirtualGpu()
    frames = record(log, 20, steady(10), clock, mode="async")
    assert clock.drains == 0
    assert [frame["in_flight"] for frame in frames] == list(range(1, 21))
    assert sum(frame["wait_ms"] for frame in frames) == 0
    (drain,) = records(log, "drain")
    assert (drain["wait_ms"], drain["frames"]) == approx((200, 20), abs=0.2)


def test_max_in_flight_bounds_the_backlog(log):
    frames = record(log, 200, steady(10), mode="async", max_in_flight=2)
    assert max(frame["in_flight"] for frame in frames) == 2
    assert not any(frame["blocked_ms"] for frame in frames)
    assert frames[-1]["wait_ms"] == approx(10, abs=0.02)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_startup_and_warmup_stay_out_of_the_statistics(log, mode):
    parameters = {"particles": 1000, "steps_per_frame": 10}
    with recording(log, warmup=2, mode=mode, parameters=parameters) as (recorder, clock):
        with recorder.startup("compile"):
            clock.sleep(5000)
        for frame in range(12):
            with recorder.frame():
                steady(100 if frame < 2 else 10)(recorder, clock, frame)
    summary = recorder.summary
    assert (summary["frames"], summary["warmup_frames"]) == (10, 2)
    assert summary["phases"]["execute"]["max_ms"] == approx(10, abs=0.01)
    assert summary["particle_steps_per_s"] == approx(1e6, rel=0.01)
    assert summary["bound"] == "device"
    assert records(log, "startup")[0]["host_ms"] == 5000


def test_the_log_is_written_as_the_run_goes(log):
    with recording(log) as (recorder, clock):
        for frame in range(3):
            with recorder.frame():
                steady(1)(recorder, clock, frame)
            assert len(records(log)) == frame + 1


def test_a_wait_during_capture_is_refused(log):
    with recording(log) as (recorder, clock), recorder.frame():
        clock.capturing = True
        with pytest.raises(timing.CaptureError, match="capture_launch"):
            recorder.wait()


def test_misuse_is_named():
    with pytest.raises(ValueError, match="async"):
        timing.Recorder(max_in_flight=2)
    with pytest.raises(RuntimeError, match="not open"), timing.Recorder().frame():
        pass


leaves = st.tuples(st.sampled_from(["launch", "side", "sleep", "sync", "readback", "wait"]), st.floats(0, 30))
programs = st.recursive(
    st.lists(leaves, max_size=4),
    lambda inner: st.lists(leaves | st.tuples(st.sampled_from(["submit", "render", "scope"]), inner), max_size=4),
)


@given(programs, st.sampled_from(["sync", "async"]))
def test_any_programs_time_is_in_the_right_phases(tmp_path_factory, program, mode):
    """The program keeps its own account of what it did, which the log must match."""
    attribution = Counter()

    def play(recorder, clock, steps, phase):
        for action, argument in steps:
            if isinstance(argument, list):
                with getattr(recorder, action)("name"):
                    play(recorder, clock, argument, phase if action == "scope" else action)
            elif action == "sleep":
                clock.sleep(argument)
                attribution[phase] += argument
            elif action in ("launch", "side"):
                clock.launch(argument, action)
                attribution["drawing" if phase == "render" else action] += argument
            elif action == "readback":
                recorder.readback(np.zeros(10**6, np.uint8))
                attribution["readback"] += 0.1
            else:
                clock.synchronize() if action == "sync" else recorder.wait()

    log, clock = tmp_path_factory.mktemp("logs") / "run.jsonl", VirtualGpu(depth=10**6)
    clock.LAUNCH = 1
    frames = record(log, 10, lambda recorder, clock, _: play(recorder, clock, program, "other"), clock, mode=mode)
    total = {phase: sum(frame[f"{phase}_ms"] for frame in frames) for phase in (*HOST, "execute", "wall")}
    assert min(frame[f"{phase}_ms"] for frame in frames for phase in HOST) >= 0
    for phase in ("submit", "readback", "other"):
        assert total[phase] == approx(attribution[phase], abs=0.01), phase
    # Drawing's own kernels are part of drawing, and so is a wait for them.
    assert attribution["render"] - 0.01 <= total["render"] <= attribution["render"] + attribution["drawing"] + 0.01
    assert total["execute"] >= max(attribution["launch"], attribution["side"]) - 0.01
    assert total["execute"] <= attribution["launch"] + attribution["side"] + attribution["drawing"] + 0.01


def test_scopes_are_nvtx_ranges_under_a_profiler(log, monkeypatch):
    seen = []
    nvtx = SimpleNamespace(get_domain=object, push_range=seen.append, pop_range=lambda: seen.append("end"))
    monkeypatch.setitem(sys.modules, "nvtx", nvtx)
    record(log, 1, steady(1))
    assert seen == ["submit: step", "end", "wait: step", "end"]
