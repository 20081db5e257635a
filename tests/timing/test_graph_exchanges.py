"""Communicate scopes inside captured graphs."""

import json

import pytest
import warp as wp
from pytest import approx
from virtual import WARP_ONLY, VirtualGpu, VirtualRank, recording, records, report

import timing
from timing.__main__ import main

MODES = pytest.mark.parametrize("mode", ["sync", "async"])
HOST = ("submit", "blocked", "wait", "readback", "render", "communicate", "other")


def run(log, interior, ghosts=3.0, agree=0.5, steps=1, meanwhile=lambda recorder, clock: None, **options):
    """The exchange of ghosts begins 1 ms after the interior."""
    with recording(log, **options) as (recorder, clock):
        with clock.capture() as graph, recorder.scope("whole"):
            graph += ["fork", 1.0]
            with recorder.communicate("ghosts", nbytes=100), recorder.submit("send"):
                graph.append(ghosts)
            graph.append("and")
            with recorder.submit("interior"):
                graph.append(interior)
            graph.append("join")
            with recorder.communicate("agree", waiting=True):
                graph.append(agree)
        for _ in range(10):
            with recorder.frame(), recorder.submit():
                for _ in range(steps):
                    clock.replay(graph)
                meanwhile(recorder, clock)
    return None if "comm" in options else (records(log)[0], recorder.summary)


def ms(record, *keys):
    return approx(tuple(record[f"{key}_ms"] for key in keys), abs=0.05)


@MODES
@pytest.mark.parametrize("unseen", [None, WARP_ONLY])
@pytest.mark.parametrize(("interior", "hidden", "bound"), [(4.0, 3, "device"), (1.5, 0.5, "communication")])
def test_an_exchange_leaves_execute_unless_it_is_hidden(log, mode, unseen, interior, hidden, bound):
    frame, summary = run(log, interior, mode=mode, clock=VirtualGpu(unseen=unseen))
    assert ms(frame, "execute", "communicate", "rank_wait", "hidden_communicate") == (interior, 3.5, 0.5, hidden)
    assert ms(frame, "overlapped_communicate", "wait") == ((hidden, interior) if mode == "sync" else (3.5, 0))
    assert sum(frame[f"{key}_ms"] for key in HOST) - frame["overlapped_communicate_ms"] == approx(frame["wall_ms"])
    for scope in (frame["scopes"][0], frame["graph_scopes"][0]):
        assert ms(scope, "execute") == (interior,)
    assert (frame["communicate_bytes"], summary["bound"]) == (100, bound)


@MODES
def test_a_launch_on_another_stream_hides_it(log, mode):
    frame, _ = run(log, 1.0, meanwhile=lambda _, clock: clock.launch(2, "side"), mode=mode)
    assert ms(frame, "execute", "hidden_communicate") == (2, 1)


def test_work_of_other_frames_beside_it_counts_once(log):
    with recording(log, mode="async") as (recorder, clock):
        with clock.capture() as graph, recorder.communicate():
            graph.append(5.0)
        for launch in (lambda: clock.launch(1, "side"), lambda: clock.replay(graph), lambda: clock.launch(2, "side")):
            with recorder.frame(), recorder.submit():
                launch()
    assert [frame["execute_ms"] for frame in records(log)] == approx([1, 0, 2], abs=0.05)


@MODES
def test_a_busy_host_does_not_take_the_blame_from_the_exchange(log, mode):
    _, summary = run(log, 1.0, ghosts=10.0, meanwhile=lambda _, clock: clock.sleep(8), mode=mode)
    assert summary["bound"] == "communication"


@MODES
@pytest.mark.parametrize(("interiors", "verdict"), [((4.0, 8.0), "Rank 1 bounds"), ((4.0, 4.0), "ranks are balanced")])
def test_ranks_are_judged_without_their_exchanges(log, mode, interiors, verdict, capsys):
    gathered = {}
    for rank in (1, 0):
        own, comm = interiors[rank], VirtualRank(rank, 2, gathered, "job")
        run(log, own, agree=0.1 + max(interiors) - own, mode=mode, comm=comm, output="summary")
    assert verdict in " ".join(capsys.readouterr().out.split())
    assert [gathered[rank].own_ms for rank in (0, 1)] == approx(interiors, abs=0.05)
    assert gathered[0].moving_ms == approx(0, abs=0.01)


def test_many_runs_are_summed_and_reported_as_communicate(log, tmp_path):
    frame, _ = run(log, 1.0, steps=20)
    ghosts = {"name": "ghosts", "phase": "communicate", "communicate_ms": 60, "bytes": 2000, "calls": 20}
    assert ghosts.items() <= frame["graph_scopes"][2].items()
    for words in ("send communicate, in a graph 200 3.00", "waiting, in a graph 200 0.500", "communicate in step"):
        assert words in report(log)
    assert main(["report", str(log), "--trace", str(tmp_path / "t.json"), "--html", str(tmp_path / "p.html")]) == 0
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {event["cat"] for event in events if "ghosts" in event["name"]} == {"communicate"}


@pytest.mark.parametrize("around", ["submit", "scope"])
def test_on_the_cpu(log, around):
    array = wp.zeros(100_000, device="cpu")
    with timing.Recorder(log, device="cpu", output="none") as recorder:
        with wp.ScopedDevice("cpu"), wp.ScopedCapture() as capture, recorder.communicate():
            array.fill_(1.0)
        with recorder.frame(), getattr(recorder, around)("step"):
            wp.capture_launch(capture.graph)
    (frame,) = records(log)
    assert frame["communicate_ms"] == approx(frame["graph_scopes"][0]["communicate_ms"])
    assert frame["execute_ms"] == approx(frame["scopes"][0]["execute_ms"])
    assert sum(frame[f"{key}_ms"] for key in (*HOST, "execute")) == approx(frame["wall_ms"])
