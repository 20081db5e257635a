"""Scopes inside captured graphs: exactly on a virtual GPU, and then in Warp's real graphs."""

import json
import signal
import time

import numpy as np
import pytest
import warp as wp
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from virtual import VirtualGpu, VirtualStamps, recording, records

import timing
from timing.__main__ import main
from timing.clocks.stamps import ring
from timing.log.reader import read_log
from timing.recording.devices.cpu import CpuDevice
from timing.recording.graphs import pairing, sites
from timing.report.sections import describe


def capture(recorder, clock, **lengths):
    with clock.capture() as graph:
        for name, ms in lengths.items():
            with recorder.submit(name):
                graph.append(float(ms))
    return graph


def times(frame):
    return [(scope["name"], approx(scope["execute_ms"], abs=1e-6)) for scope in frame.get("graph_scopes", ())]


@pytest.mark.parametrize("mode", ["sync", "async"])
@given(st.lists(st.lists(st.sampled_from([0, 1]), max_size=3), min_size=1, max_size=8), st.booleans())
def test_each_replay_goes_to_its_own_frame(tmp_path_factory, mode, launches, also_between_frames):
    log, lengths = tmp_path_factory.mktemp("log") / "run.jsonl", [{"a": 1, "b": 20, "c": 3}, {"a": 7}]
    with recording(log, mode=mode) as (recorder, clock):
        graphs = [capture(recorder, clock, **each) for each in lengths]
        for frame in launches:
            with recorder.frame(), recorder.submit():
                for which in frame:
                    clock.replay(graphs[which])
            if also_between_frames:
                clock.replay(graphs[0])
                clock.sleep(200)  # so that its stamps have been written when the frame before it is read
    for frame, launched in zip(records(log), launches, strict=True):
        assert times(frame) == [item for which in launched for item in lengths[which].items()]
        assert frame["execute_ms"] == approx(sum(sum(lengths[which].values()) for which in launched), abs=0.01)


@pytest.mark.parametrize("error", [-0.025, 0.025])
def test_short_replays_back_to_back_keep_their_frames_though_the_clocks_disagree(log, error):
    clock = VirtualGpu()
    clock.clock_slack, clock.ring_of_stamps = 30_000, VirtualStamps(error)
    with recording(log, clock, mode="async") as (recorder, _):
        graph = capture(recorder, clock, first=0.004, second=0.008)
        for _ in range(200):
            with recorder.frame(), recorder.submit():
                clock.replay(graph)
    assert [times(frame) for frame in records(log)] == [[("first", 0.004), ("second", 0.008)]] * 200


def test_a_replay_whose_events_hold_idle_time_does_not_take_the_next_ones_first_scope(log):
    class TimedByEvents(VirtualGpu):
        clock_slack = 30_000

        def gather(self, ready, until, is_urgent):
            complete_until = super().gather(ready, until, is_urgent)
            if ready and not records(log):
                ready[0] = ready[0]._replace(work_start=ready[0].work_start - 80_000, unsure=80_000)
            return complete_until

    with recording(log, TimedByEvents(), mode="async") as (recorder, clock):
        graph = capture(recorder, clock, short=0.02, long=2)
        for _ in range(5):
            with recorder.frame(), recorder.submit():
                clock.replay(graph)
        clock.sleep(20)  # Now all the stamps have been written before any is read.
    assert [times(frame) for frame in records(log)] == [[("short", 0.02), ("long", 2)]] * 5


def test_nested_scopes_have_their_depth_and_place(log):
    with recording(log) as (recorder, clock):
        with clock.capture() as graph, recorder.scope("outer"):
            graph.append(1.0)
            with recorder.render("inner"):
                graph.append(2.0)
        with recorder.frame(), recorder.submit():
            clock.replay(graph)
    (frame,) = records(log)
    outer, inner = frame["graph_scopes"]
    assert times(frame) == [("outer", 3), ("inner", 2)]
    assert (outer["depth"], inner["depth"]) == (1, 2)
    assert outer["start_ms"] == approx(frame["scopes"][0]["device"][0]["start_ms"])
    assert inner["start_ms"] - outer["start_ms"] == approx(1)


def test_graphs_on_two_streams_at_once_keep_their_times(log):
    with recording(log) as (recorder, clock):
        left, right = capture(recorder, clock, part=5), capture(recorder, clock, part=2)
        with recorder.frame(), recorder.submit():
            clock.replay(left)
            clock.replay(right, "side")
    assert sorted(scope["execute_ms"] for scope in records(log)[0]["graph_scopes"]) == [2, 5]


def test_very_many_runs_are_summed(log):
    with recording(log, VirtualGpu(depth=10**5)) as (recorder, clock):
        graph = capture(recorder, clock, part=0.5)
        with recorder.frame(), recorder.submit():
            clock.replay(graph * 1500)
    (entry,) = records(log)[0]["graph_scopes"]
    assert (entry["calls"], entry["execute_ms"]) == (1500, 750)


def test_overwritten_stamps_are_owned_up_to(log, monkeypatch):
    monkeypatch.setattr(ring, "SLOTS", 16)
    with recording(log) as (recorder, clock):
        graph = capture(recorder, clock, part=1)
        for repeats in (2, 30, 1):
            with recorder.frame(), recorder.submit():
                clock.replay(graph * repeats)
    assert [len(times(frame)) for frame in records(log)] == [2, 0, 1]
    assert "Some replays have no times" in str(describe(read_log(log)))


@given(st.lists(st.integers(0, 40), max_size=8))
def test_a_ring_gives_each_stamp_once_or_says_that_it_cannot(bursts):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"SLOTS": 16, "_FEW": 2, "_MANY": 4}.items():
            patch.setattr(ring, name, value)
        stamps, written = VirtualStamps(), 0
        reader = ring.RingReader(stamps.ring)
        for burst in bursts:
            for number in range(written, written + burst):
                stamps.write(number, 10 * number)
            written += burst
            taken, overwritten = reader.take()
            assert overwritten == (burst > 16)
            assert taken.tolist() == [
                [number, 10 * number + stamps.ORIGIN]
                for number in range(written - (8 if overwritten else burst), written)
            ]


@given(st.lists(st.lists(st.tuples(st.sampled_from([*range(6), 1 << 31]), st.integers(0, 5)), max_size=30), max_size=4))
def test_stamps_pair_alike_one_by_one_and_all_at_once(bursts):
    sites.labels_by_site.clear()
    (owner := sites.Owner()).open()
    (rival := sites.Owner()).open()
    for whose in (owner, rival, owner):
        sites.add_site(sites.Label(("a",), whose), 0)
    found = []
    for most in (-1, 99):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pairing, "_MOST_ONE_BY_ONE", most)
            runs = pairing.PairedRuns(sites.SiteTable(owner))
            for burst in bursts:
                runs.add(np.array(burst, np.int64).reshape(-1, 2))
        found.append((runs.starts, runs.ends, runs.sites, runs.begun))
    assert found[0] == found[1]


def test_reports_show_the_parts_and_compare_names_the_one_that_grew(tmp_path, capsys):
    for name, solve_ms in (("a", 5), ("b", 8)):
        with recording(tmp_path / f"{name}.jsonl", output="summary") as (recorder, clock):
            graph = capture(recorder, clock, collide=2, solve=solve_ms)
            for _ in range(10):
                with recorder.frame(), recorder.submit("solve"):
                    clock.replay(graph)
    assert "solve in a graph 10 8.00" in " ".join(capsys.readouterr().out.split())
    assert main(["compare", str(tmp_path / "a.jsonl"), str(tmp_path / "b.jsonl")]) == 0
    assert "growth is in the captured scope 'solve', from 5.00 ms to 8.00 ms" in capsys.readouterr().out
    assert main(["report", str(tmp_path / "a.jsonl"), "--trace", str(tmp_path / "trace.json")]) == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events if event["name"] == "collide"] == [approx(2000)] * 10


@wp.kernel(module="unique", enable_backward=False)
def count_down(left: wp.array[int], runs: wp.array[int]):
    left[0] -= 1
    runs[0] += 1


def looping_graph(recorder, device, turns, **options):
    """A graph with a scope around a loop, one inside it, and one in a branch that is never taken."""
    left, runs = wp.zeros(1, int, device=device), wp.zeros(1, int, device=device)

    @recorder.submit("body")
    def body():
        wp.launch(count_down, 1, [left, runs], device=device)

    body()
    runs.zero_()
    with wp.ScopedDevice(device), wp.ScopedCapture(**options) as captured:
        with recorder.submit("loop"):
            left.fill_(turns)
            wp.capture_while(left, body)
        wp.capture_if(left, recorder.scope("skipped")(lambda: left.fill_(0)))
    captured.graph.arrays = left, runs
    return captured.graph


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_real_graph_that_was_captured_before_the_recorder_opened(device, mode, log):
    recorder = timing.Recorder(log, device=device, mode=mode, output="none")
    graph = looping_graph(recorder, device, turns=3)
    with recorder:
        for _ in range(4):
            with recorder.frame(), recorder.submit():
                wp.capture_launch(graph)
    assert graph.arrays[1].numpy()[0] == 12
    for frame in records(log):
        loop, *bodies = frame["graph_scopes"]
        assert [scope["name"] for scope in (loop, *bodies)] == ["loop", "body", "body", "body"]
        assert 0 < sum(body["execute_ms"] for body in bodies) < loop["execute_ms"] < frame["execute_ms"]
    (missing,) = records(log, "untimed_scope")
    assert missing["name"] == "skipped" and "did not run" in missing["reason"]


def test_a_later_recorder_reads_the_scopes_but_one_beside_it_does_not(device, tmp_path):
    def replays_seen(name):
        with timing.Recorder(tmp_path / name, device=device, output="none") as recorder, recorder.frame():
            wp.capture_launch(graph)
        return len(times(records(tmp_path / name)[0]))

    with timing.Recorder(device=device, output="none") as first:
        graph = looping_graph(first, device, turns=1)
        assert replays_seen("beside") == 0
    assert replays_seen("later") == 2


def test_reading_the_stamps_is_the_timers_time_and_not_the_cpus_work(log, monkeypatch):
    late, take = [0], ring.RingReader.take
    monkeypatch.setattr(CpuDevice, "now", staticmethod(lambda: time.perf_counter_ns() + late[0]))
    monkeypatch.setattr(ring.RingReader, "take", lambda reader: late.__setitem__(0, 10**10) or take(reader))
    with timing.Recorder(log, device="cpu", output="none") as recorder:
        graph = looping_graph(recorder, "cpu", turns=1)
        for _ in range(2):
            with recorder.frame(), recorder.submit():
                wp.capture_launch(graph)
    first, second = records(log)
    assert first["wall_ms"] + second["idle_ms"] + second["wall_ms"] < 10_000 <= second["logging_ms"]


def test_behind_an_emulated_queue(log):
    queue = timing.EmulatedQueue(32)
    with timing.Recorder(log, clock=queue, mode="async", device="cpu", output="none") as recorder:
        graph = looping_graph(recorder, "cpu", turns=2)
        for frame in range(6):
            with recorder.frame(), recorder.submit():
                for _ in range(frame % 3):
                    queue.launch(lambda: wp.capture_launch(graph))
    assert [len(times(frame)) for frame in records(log)] == [0, 3, 6] * 2


def test_a_cpu_graph_that_can_be_saved_says_why_it_has_no_times(log):
    with timing.Recorder(log, device="cpu", output="none") as recorder:
        graph = looping_graph(recorder, "cpu", turns=2, apic=True)
        with recorder.frame():
            wp.capture_launch(graph)
    assert graph.arrays[1].numpy()[0] == 2
    assert "'loop' has no time, because its graph can be saved" in str(describe(read_log(log)))


def test_a_scope_that_outlasts_its_capture_says_so(device, log):
    array = wp.zeros(4, device=device)
    with timing.Recorder(log, device=device, output="none") as recorder, wp.ScopedDevice(device):
        wp.capture_begin()
        with recorder.submit("late"):
            array.fill_(2.0)
            graph = wp.capture_end()
        with recorder.frame():
            wp.capture_launch(graph)
    assert np.all(array.numpy() == 2)
    assert "before the scope had closed" in records(log, "untimed_scope")[0]["reason"]


def test_decorators(log):
    clock = VirtualGpu()
    recorder = timing.Recorder(log, clock=clock, output="none")

    @recorder.submit("level")
    def descend(levels, *, ms):
        """Its text."""
        if levels < 0:
            signal.raise_signal(signal.SIGINT)
        if ms:
            clock.launch(ms)
        return levels + (descend(levels - 1, ms=ms) if levels else 0)

    assert descend(2, ms=0) == 3  # the recorder is not open
    assert (descend.__name__, descend.__doc__) == ("descend", "Its text.")
    with recorder:
        assert recorder.frame()(descend)(2, ms=1) == 3
        with pytest.raises(KeyboardInterrupt):
            recorder.frame()(descend)(-1, ms=1)
    first, interrupted = records(log)
    assert [round(scope["execute_ms"]) for scope in first["scopes"] if scope["phase"] == "submit"] == [3, 2, 1]
    assert interrupted["scopes"][0]["name"] == "level"


def test_decorators_that_would_time_nothing_are_refused():
    recorder = timing.Recorder()

    async def coroutine():
        pass

    def generator():
        yield

    for function in (coroutine, generator):
        with pytest.raises(TypeError, match="does not run its body"):
            recorder.submit()(function)
    with pytest.raises(TypeError, match="brackets"):
        recorder.submit(generator)
    with pytest.raises(RuntimeError, match="not open"), recorder.submit():
        pass
