"""Scopes inside real graphs, around kernels of known lengths."""

import threading
from statistics import median

import pytest
import warp as wp
from loads import busy, cupy_busy, torch_busy
from pytest import approx
from virtual import records

import timing
from timing.sources import cupti

pytestmark = [
    pytest.mark.gpu(shared=False),
    pytest.mark.parametrize("mode", ["sync", "async"]),
    pytest.mark.parametrize("source", ["CUPTI", "adapter"]),
]
LENGTHS = {"short": 0.02, "middle": 0.3, "long": 2.0}


@pytest.fixture(autouse=True)
def chosen_source(request, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")


def three_scopes(recorder, work=busy):
    for name, ms in LENGTHS.items():
        with recorder.submit(name):
            work(ms)


def replay(recorder, launch, frames=20):
    for _ in range(frames):
        with recorder.frame(), recorder.submit():
            launch()


def assert_lengths(log, frames=20, **tolerance):
    assert [len(frame["graph_scopes"]) for frame in records(log)] == [len(LENGTHS)] * frames
    readings = [{scope["name"]: scope["execute_ms"] for scope in frame["graph_scopes"]} for frame in records(log)]
    assert readings == [approx(LENGTHS, **(tolerance or {"abs": 0.005}))] * frames


def test_three_scopes_in_one_graph(log, mode):
    with timing.Recorder(log, mode=mode, output="none") as recorder:
        with wp.ScopedCapture() as capture:
            three_scopes(recorder)
        replay(recorder, lambda: wp.capture_launch(capture.graph), frames=1500)  # enough to fill the queue
    assert_lengths(log, frames=1500)


def test_in_a_conditional_body_and_on_a_side_stream(log, mode):
    side, yes = wp.Stream(), wp.ones(1, int)
    wp.synchronize()
    with timing.Recorder(log, mode=mode, output="none") as recorder:
        with wp.ScopedCapture(stream=side) as capture:
            wp.capture_if(yes, lambda: three_scopes(recorder, lambda ms: busy(ms, stream=side)), stream=side)
        replay(recorder, lambda: wp.capture_launch(capture.graph, side))
    assert_lengths(log)


def test_branches_that_run_side_by_side(log, mode):
    main, streams = wp.get_stream(), [wp.Stream() for _ in LENGTHS]
    with timing.Recorder(log, mode=mode, output="none") as recorder:
        with wp.ScopedCapture() as capture:
            for stream, (name, ms) in zip(streams, LENGTHS.items(), strict=True):
                with wp.ScopedStream(stream), recorder.submit(name):
                    busy(ms)
            for stream in streams:
                main.wait_stream(stream)
        replay(recorder, lambda: wp.capture_launch(capture.graph))
    assert_lengths(log)
    assert recorder.summary["phases"]["execute"]["median_ms"] < 2.2


@pytest.mark.parametrize(("interior", "exposed"), [(4.0, 0.0), (0.5, 2.0)])
def test_an_exchange_beside_a_branch(log, mode, interior, exposed):
    main, side = wp.get_stream(), wp.Stream()
    with timing.Recorder(log, mode=mode, output="none") as recorder:
        with wp.ScopedCapture() as capture:
            side.wait_stream(main)
            with wp.ScopedStream(side, sync_enter=False), recorder.submit("interior"):
                busy(interior)
            busy(1)
            with recorder.communicate("ghosts", nbytes=100):
                busy(2)
            main.wait_stream(side)
            with recorder.communicate("agree", waiting=True):
                busy(0.5)
        replay(recorder, lambda: (wp.capture_launch(capture.graph), recorder.wait()))
    frames = records(log)[2:]
    assert {frame["communicate_bytes"] for frame in frames} == {100}
    true = {"communicate": 2.5, "rank_wait": 0.5, "hidden_communicate": 2 - exposed}
    assert {key: median(frame[f"{key}_ms"] for frame in frames) for key in true} == approx(true, abs=0.05)
    execute, unsure = (median(frame[key] for frame in frames) for key in ("execute_ms", "unsure_ms"))
    assert execute - unsure - 0.2 < max(1, interior) < execute + 0.05
    assert recorder.summary["bound"] == ("communication" if exposed else "device")


def test_a_pytorch_graph(log, mode, torch):
    graph = torch.cuda.CUDAGraph()
    with timing.Recorder(log, mode=mode, output="none") as recorder:
        with torch.cuda.graph(graph):
            three_scopes(recorder, torch_busy)
        replay(recorder, graph.replay)
    assert_lengths(log, rel=0.02, abs=0.005)


def test_a_cupy_graph(log, mode, cupy):
    with timing.Recorder(log, mode=mode, output="none") as recorder, cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        three_scopes(recorder, cupy_busy)
        graph = stream.end_capture()
        for _ in range(20):
            with recorder.frame(), recorder.submit(stream=stream):
                graph.launch(stream)
    assert_lengths(log)


def test_a_thread_that_keeps_the_gil_takes_no_scope_from_its_frame(log, mode):
    is_over = threading.Event()

    def keep_gil():
        while not is_over.is_set():
            pass

    with wp.ScopedCapture() as capture:
        three_scopes(recorder := timing.Recorder(log, mode=mode, output="none"))
    wp.capture_launch(capture.graph)
    (thread := threading.Thread(target=keep_gil)).start()
    try:
        with recorder:
            replay(recorder, lambda: wp.capture_launch(capture.graph), frames=5)
    finally:
        is_over.set()
        thread.join()
    assert_lengths(log, frames=5, abs=0.005)


def test_two_threads_each_read_their_own_graph(tmp_path, mode, source):
    both_open = threading.Barrier(2)

    def loop(name):
        with recorders[name] as recorder:
            both_open.wait(30)
            for _ in range(20):
                with recorder.frame(), recorder.submit(stream=streams[name]):
                    wp.capture_launch(graphs[name], streams[name])
            recorder.drain()
            both_open.wait(30)

    recorders = {name: timing.Recorder(tmp_path / name, mode=mode, output="none") for name in ("middle", "long")}
    streams, graphs = {name: wp.Stream() for name in recorders}, {}
    for name, stream in streams.items():
        with wp.ScopedCapture(stream=stream) as capture, recorders[name].submit(name, stream=stream):
            busy(LENGTHS[name], stream=stream)
        graphs[name] = capture.graph
        wp.capture_launch(capture.graph, stream)
    threads = [threading.Thread(target=loop, args=[name]) for name in recorders]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for name in recorders:
        frames = records(tmp_path / name)
        assert len(frames) == 20
        if source == "CUPTI" and cupti._version(cupti.load_cupti()) < cupti._VERSION_GOOD_FOR_GRAPHS:
            frames = frames[frames[0].get("unseen", 0) :]  # This CUPTI can spoil a thread's first launch.
        readings = [[(s["name"], s["execute_ms"]) for s in frame["graph_scopes"]] for frame in frames]
        assert readings == [[(name, approx(LENGTHS[name], abs=0.005))]] * len(frames)
