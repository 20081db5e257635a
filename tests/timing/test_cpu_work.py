"""What counts as `execute` on the CPU, where a launch has finished when it returns."""

import threading
import time
import uuid

import numpy as np
import pytest
import warp as wp
from virtual import records

import timing

wp.set_module_options({"enable_backward": False})


@wp.kernel
def add_one(values: wp.array[float]):
    values[wp.tid()] += 1.0


@wp.kernel
def double_tiles(values: wp.array[float]):
    wp.tile_store(values, 2.0 * wp.tile_load(values, shape=8, offset=8 * wp.tid()), offset=8 * wp.tid())


def replay(values, folder, saved):
    with wp.ScopedCapture(**{"apic": True} if saved else {}) as capture:
        wp.launch(add_one, 64, [values])
    graph = capture.graph
    if saved:
        wp.capture_save(graph, str(folder / "graph"), inputs={"values": values})
        graph = wp.capture_load(str(folder / "graph"))
    return lambda: wp.capture_launch(graph)


@pytest.fixture
def log(tmp_path):
    with wp.ScopedDevice("cpu"):
        yield tmp_path / "run.jsonl"


KINDS = ["launch", "tiles", "zero", "fill", "copy", "scan", "graph", "loaded graph"]
BUILDS = ["mesh", "refit", "bvh", "grid", "volume"]


@pytest.mark.parametrize("kind", KINDS + BUILDS)
def test_work_outside_any_scope_is_execute(log, monkeypatch, kind):
    if kind == "tiles":
        monkeypatch.setattr(wp.config, "enable_cpu_blocks", True, raising=False)
    values, other = wp.zeros(64), wp.zeros(64)
    points = wp.array(np.random.default_rng(0).random((30, 3)), dtype=wp.vec3)
    indices, voxels = wp.array(np.arange(30), dtype=int), wp.array([[0, 0, 0], [1, 2, 3]], dtype=wp.vec3i)
    mesh, grid = wp.Mesh(points, indices), wp.HashGrid(8, 8, 8)
    work = {
        "launch": lambda: wp.launch(add_one, 64, [values]),
        "tiles": lambda: wp.launch_tiled(double_tiles, dim=8, inputs=[values], block_dim=8),
        "zero": values.zero_,
        "fill": lambda: values.fill_(3.0),
        "copy": lambda: wp.copy(other, values),
        "mesh": lambda: wp.Mesh(points, indices),
        "refit": mesh.refit,
        "bvh": lambda: wp.Bvh(points, points),
        "grid": lambda: grid.build(points, 0.2),
        "volume": lambda: wp.Volume.allocate_by_voxels(voxels, 1.0),
        "scan": lambda: wp.utils.array_scan(values, other),
    }.get(kind) or replay(values, log.parent, saved=kind == "loaded graph")
    work()
    with timing.Recorder(log, output="none") as recorder:
        with recorder.frame():
            work()
        with recorder.frame():
            values.numpy()
    working, idle = records(log)
    assert working["execute_ms"] > 0 == idle["execute_ms"]
    assert working["compile_ms"] == 0


@pytest.mark.parametrize("where", ["in the scope", "on the emulated queue", "outside scopes"])
def test_compiling_is_never_execute(log, where):
    nonce = uuid.uuid4().int % 2**31

    @wp.kernel(module="unique", enable_backward=False)
    def fresh(out: wp.array[int]):
        out[0] = nonce

    def launch():
        wp.launch(fresh, 1, [out], device="cpu")

    out, queue = wp.zeros(1, dtype=int), timing.EmulatedQueue() if "queue" in where else None
    with timing.Recorder(log, output="none", clock=queue) as recorder, recorder.frame():
        if where == "outside scopes":
            launch()
        else:
            with recorder.submit():
                queue.launch(launch) if queue else launch()
    (frame,) = records(log)
    assert frame["compile_ms"] > 0
    assert frame["execute_ms"] + frame["compile_ms"] <= frame["wall_ms"]
    assert all(scope.get("execute_ms", 0) + frame["compile_ms"] <= frame["wall_ms"] for scope in frame["scopes"])


def test_a_wait_that_no_source_sees_does_not_blame_the_host(log):
    queue = timing.EmulatedQueue()
    with timing.Recorder(log, clock=queue, mode="async", output="none") as recorder:
        for _ in range(12):
            with recorder.frame(), recorder.submit():
                done = threading.Event()
                queue.launch(lambda: time.sleep(0.03))
                queue.launch(done.set)
                done.wait()
    assert recorder.summary["bound"] == "device"


@pytest.mark.slow
def test_a_full_emulated_queue_is_not_deadlocked_by_its_workers_compiling(log):
    nonce, is_full = uuid.uuid4().int % 2**31, threading.Event()

    @wp.kernel(module="unique", enable_backward=False)
    def fresh(out: wp.array[int]):
        out[0] = nonce

    def first():
        is_full.wait()
        time.sleep(0.05)  # The host is now stuck at the full queue.
        wp.launch(fresh, 1, [out], device="cpu")

    def run():
        with timing.Recorder(log, clock=queue, mode="async", output="none") as recorder, recorder.submit():
            for work in (first, int, int, int):
                queue.launch(work)
            is_full.set()
            queue.launch(int)

    out, queue = wp.zeros(1, dtype=int), timing.EmulatedQueue(4)
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(120)
    assert not thread.is_alive()
    assert out.numpy()[0] == nonce


def test_an_emulated_queue_that_fills_inside_a_sync_scope_blocks(log):
    queue = timing.EmulatedQueue(8)
    for _ in range(2):  # the same queue serves a second run
        with timing.Recorder(log, clock=queue, output="none") as recorder, recorder.frame(), recorder.submit():
            for _ in range(20):
                queue.launch(lambda: time.sleep(0.005))
        assert records(log)[0]["blocked_ms"] > 0


def test_another_threads_kernel_counts_in_every_frame_that_it_spans(log, monkeypatch):
    def slow_fill(*arguments):
        running.set()
        finish.wait()

    values, running, finish = wp.zeros(8), threading.Event(), threading.Event()
    monkeypatch.setattr(values.device, "memset", slow_fill)
    with timing.Recorder(log, output="none") as recorder:
        worker = threading.Thread(target=values.zero_)
        worker.start()
        running.wait()
        for _ in range(3):
            with recorder.frame():
                time.sleep(0.005)
        finish.set()
        worker.join()
    assert [frame["execute_ms"] >= 5 for frame in records(log)] == [True] * 3


def test_a_recorder_sees_its_own_frames_and_says_when_another_took_them(log):
    values = wp.zeros(8)
    with timing.Recorder(log, output="none") as outer, timing.Recorder(output="none") as inner:
        with outer.frame():
            values.zero_()
        with outer.frame(), inner.frame():
            values.zero_()
    assert [frame["execute_ms"] > 0 for frame in records(log)] == [True, False]
    assert "opened inside this run" in records(log, "conditions")[-1]["rival"]
