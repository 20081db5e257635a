"""The phase `communicate` in one process, and frames whose repeats are folded."""

import json

import pytest
from pytest import approx
from virtual import WARP_ONLY, VirtualGpu, record, records, steady

from timing.__main__ import main
from timing.analysis.critical_path import critical_path
from timing.analysis.saturation import diagnose
from timing.analysis.scopes import named_scopes
from timing.analysis.summary import summarize
from timing.log.reader import read_log
from timing.log.table import ALL_PHASES
from timing.sources.calls import Kind

both_modes = pytest.mark.parametrize("mode", ["sync", "async"])
both_sources = pytest.mark.parametrize("unseen", [None, WARP_ONLY], ids=["CUPTI", "adapter"])
unfolded_and_folded = pytest.mark.parametrize("steps", [2, 200])


class VirtualCpu(VirtualGpu):
    """Work runs at once."""

    def describe(self):
        return {"device": "cpu", "device_name": "Virtual CPU", "queued": False, "emulated": False}

    def stream_of(self, device, stream):
        return None

    def launch(self, ms):
        self.call(Kind.CPU_WORK, ms)


def stepping(steps):
    """In each step: 4 ms of execute, 2 ms of waiting for ranks, and 1 ms of moving."""

    def body(recorder, clock, frame):
        with recorder.submit("step"):
            for _ in range(steps):
                clock.launch(4)
                recorder.wait("step", meanwhile=lambda: clock.call(Kind.POLL, 0.001))
                with recorder.communicate("step", waiting=True):
                    clock.sleep(2)
                with recorder.communicate("ghosts", nbytes=100):
                    clock.sleep(1)

    return body


def near(ms):
    return approx(ms, rel=0.01, abs=0.05)


@both_modes
@both_sources
def test_an_idle_device_is_not_execute_and_later_launches_are_timed(log, mode, unseen):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(3)
            with recorder.communicate():
                clock.sleep(10)
                clock.synchronize()
                clock.launch(1)
                clock.sleep(10)
            clock.launch(2)

    frame = record(log, 2, body, VirtualGpu(unseen=unseen), mode=mode)[-1]
    assert (frame["execute_ms"], frame["communicate_ms"]) == (near(6), near(20))
    assert (frame["wait_ms"], frame["hidden_sync_ms"]) == (near(5 if mode == "sync" else 0), 0)
    assert sum(frame[f"{phase}_ms"] for phase in ALL_PHASES if phase != "execute") == approx(frame["wall_ms"])


def test_a_synchronize_inside_is_wait_and_rendering_keeps_only_its_own_time(log):
    def body(recorder, clock, frame):
        with recorder.render():
            clock.sleep(1)
            with recorder.communicate(waiting=True), recorder.scope("inherits"):
                clock.launch(3)
                clock.synchronize()
                clock.sleep(2)

    (frame,) = record(log, 1, body)
    times = [frame[f"{name}_ms"] for name in ("render", "wait", "communicate", "rank_wait")]
    assert times == [near(1), near(3), near(2), near(2)]


def test_with_nothing_launched_it_leaves_the_device_alone(log):
    clock = VirtualGpu()
    (frame,) = record(log, 1, stepping(1), clock)
    assert clock.drains == 1
    assert [scope["phase"] for scope in frame["scopes"]] == ["submit", "wait", "communicate", "communicate"]


@both_sources
def test_meanwhile_runs_beside_the_device(log, unseen):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(5)
            recorder.wait(meanwhile=lambda: (clock.sleep(3), clock.synchronize()))

    (frame,) = record(log, 1, body, VirtualGpu(unseen=unseen))
    assert (frame["execute_ms"], frame["wait_ms"], frame["wall_ms"]) == (near(5), near(5), near(5))


def test_cpu_kernels_inside_are_execute(log):
    def body(recorder, clock, frame):
        with recorder.submit(), recorder.communicate():
            clock.launch(3)
            clock.compile(5)
            clock.sleep(2)

    (frame,) = record(log, 1, body, VirtualCpu())
    assert (frame["execute_ms"], frame["communicate_ms"], frame["other_ms"]) == (near(3), near(2), near(5))
    assert frame["scopes"][0]["execute_ms"] == near(3)


@unfolded_and_folded
@pytest.mark.parametrize(("clock", "mode"), [(VirtualGpu, "sync"), (VirtualGpu, "async"), (VirtualCpu, "sync")])
def test_every_view_of_a_frame_gives_the_same_times(log, tmp_path, clock, mode, steps):
    frame = record(log, 3, stepping(steps), clock(), mode=mode)[-1]
    assert len(json.dumps(frame)) < 2500
    assert frame.get("folded", False) == (steps > 2)
    times = [frame[f"{name}_ms"] / steps for name in ("execute", "communicate", "rank_wait")]
    assert times == [near(4), near(3), near(2)]
    assert (frame["communicate_bytes"], frame["readback_bytes"]) == (100 * steps, 0)

    run = read_log(log)
    assert not diagnose(run)
    step, *_, waiting, ghosts = named_scopes(run)
    assert (step.calls, step.execute_ms) == (3, near(4 * steps))
    assert (waiting.waiting, waiting.host_ms, ghosts.calls, ghosts.host_ms) == (True, near(2), 3 * steps, near(1))

    path = critical_path(run)
    assert [(step.name, step.side, step.share) for step in path.steps[:3]] == [
        ("step", "device", approx(4 / 7, abs=0.01)),
        ("waiting for ranks: step", "host", approx(2 / 7, abs=0.01)),
        ("communicate: ghosts", "host", approx(1 / 7, abs=0.01)),
    ]
    assert path.device_idle_ms == near(9 * steps)

    assert main(["report", str(log), "--trace", str(tmp_path / "trace.json")]) == 0
    slices = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if "dur" in event]
    assert sum(event["dur"] for event in slices if event["pid"] == 2) / 1e3 == near(12 * steps)
    exchanges = [event for event in slices if event["cat"] == "communicate"]
    assert sum(event["dur"] for event in exchanges) / 1e3 == near(9 * steps)
    assert all(("sum of 200" in event["name"]) == (steps > 2) for event in exchanges)


def test_communication_can_bound_a_run(log):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(1)
        with recorder.communicate():
            clock.sleep(5)

    record(log, 3, body)
    assert summarize(read_log(log)).bound == "communication"
    assert records(log, "run")[0]["format"] == 3


def test_a_program_that_never_communicates_is_shown_no_such_phase(log, capsys):
    frames = record(log, 3, steady(1), output="frames")
    assert frames[0]["communicate_ms"] == 0
    assert "communicate" not in capsys.readouterr().out
