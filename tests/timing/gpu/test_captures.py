"""Graphs, and captures that begin beside a recorder."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import warp as wp
from loads import busy, near

import timing
from timing.sources import cupti
from timing.sources.gpu import gpu_calls

pytestmark = pytest.mark.gpu(shared=False)


@wp.kernel(module="unique", enable_backward=False)
def count_down(left: wp.array[int]):
    left[0] -= 1


def length_alone(graph):
    first, second = wp.Event(enable_timing=True), wp.Event(enable_timing=True)
    for _ in range(2):
        busy(20)  # The host gets ahead, so the events hold no latency.
        wp.record_event(first)
        wp.capture_launch(graph)
        wp.record_event(second)
    return wp.get_event_elapsed_time(first, second)


def test_a_looping_graph_from_before_is_marked_incomplete(measure):
    def looping_graph():
        with wp.ScopedCapture() as capture:
            left.fill_(64)
            wp.capture_while(left, lambda: wp.launch(count_down, 1, [left]))
        return capture.graph

    left = wp.zeros(1, dtype=int)
    wp.launch(count_down, 1, [left])
    older, fresh = looping_graph(), looping_graph()
    wp.capture_launch(older)
    run = measure(lambda _: wp.capture_launch(older), kernels=True)
    assert run.kernels["incomplete"]
    assert "(incomplete)" in run.text
    run = measure(lambda _: wp.capture_launch(fresh), kernels=True)
    assert not run.kernels["incomplete"]
    assert [row["calls"] for row in run.kernels["rows"] if "count_down" in row["name"]] == [640]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("built", ["before", "inside"])
def test_a_graph_is_timed_to_its_end_wherever_it_was_built(measure, mode, loops, built):
    def launch(_=None):
        if not graphs:
            with wp.ScopedCapture() as capture:
                left.fill_(4)
                busy(1)
                if loops:
                    wp.capture_while(left, lambda: (busy(1), wp.launch(count_down, 1, [left])))
                else:
                    wp.zeros(16)
                    busy(4)
            graphs.append(capture.graph)
        wp.capture_launch(graphs[0])

    left, graphs = wp.zeros(1, dtype=int), []
    wp.launch(count_down, 1, [left])
    if built == "before":
        launch()
    run = measure(launch, mode=mode)
    assert (run.execute, run.summary["unseen_frames"]) == (near(5), 0)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("loops", [False, True])
def test_an_older_graph_of_short_kernels_is_not_slowed_and_hides_no_other_work(measure, mode, loops):
    if cupti._version(cupti.load_cupti()) < cupti._VERSION_GOOD_FOR_GRAPHS and gpu_calls._needs_cupti():
        pytest.skip("beside other libraries, this CUPTI traces every graph kernel by kernel")
    left, written = wp.zeros(1, dtype=int), []
    wp.launch(count_down, 1, [left])
    with wp.ScopedCapture() as capture:
        if loops:
            left.fill_(500)
            wp.capture_while(left, lambda: (busy(0.005), wp.launch(count_down, 1, [left])))
        else:
            for _ in range(1000):
                busy(0.005)

    def body(recorder, frame):
        with recorder.submit():
            wp.capture_launch(capture.graph)
        with recorder.submit():
            busy(2)
            wp.capture_launch(capture.graph)
            left.zero_()
        if frame % 10 == 9:
            recorder.readback(left)
            written.append(recorder.last_frame["frame"])

    alone = length_alone(capture.graph)
    run = measure(body=body, frames=30, mode=mode)
    assert (run.execute - 2, run.summary["unseen_frames"], written) == (near(2 * alone), 0, [8, 18, 28])
    assert "kernel by kernel" not in run.text


def test_a_capture_on_another_thread_survives(measure, torch):
    value, graph, steps = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), queue.Queue()
    capturing, side = threading.Event(), wp.Stream()

    def capture():
        with torch.cuda.graph(graph):
            value.add_(1)
            capturing.set()
            steps.get()

    value.add_(0)
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(capture)
        capturing.wait(30)
        try:
            run = measure(lambda _: busy(2, stream=side))
        finally:
            steps.put(None)
        job.result()
    graph.replay()
    assert (run.execute, value.item()) == (near(2), 1)


def test_a_wait_inside_a_torch_capture_is_refused(torch):
    value = torch.zeros(1, device="cuda")
    with timing.Recorder(output="none") as recorder, torch.cuda.graph(torch.cuda.CUDAGraph()):
        value.add_(1)
        with pytest.raises(timing.CaptureError):
            recorder.wait()


def test_a_refused_capture_leaves_the_recorder_working(measure):
    driver = pytest.importorskip("cuda.bindings.driver")

    def work(_):
        assert driver.cuStreamBeginCapture(0, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)[0]
        busy(2)

    assert measure(work).execute == near(2)


@pytest.mark.parametrize("limit", [None, 2])
def test_a_graph_that_takes_many_slots_fills_the_queue_in_a_few_frames(measure, limit):
    points, grid = wp.zeros(1000, wp.vec3), wp.HashGrid(8, 8, 8)
    grid.build(points, 1.0)
    with wp.ScopedCapture() as capture:
        for _ in range(32):
            grid.build(points, 1.0)
            busy(0.25)
    run = measure(lambda _: wp.capture_launch(capture.graph), frames=80, mode="async", max_in_flight=limit)
    assert ("full queue" in run.causes) == (limit is None)
    assert run.submit < run.execute / 4


def test_plain_launches_fill_the_queue_after_about_a_thousand_frames(measure):
    run = measure(lambda _: busy(1), frames=2000, mode="async")
    assert run.causes == ["full queue"]
    assert 900 < run.table.first_blocked["in_flight"] < 1100
    assert run.table["execute_ms"] == pytest.approx(1, abs=0.005)
