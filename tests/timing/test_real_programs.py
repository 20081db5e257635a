"""Programs that mix libraries, streams and threads, on a real GPU, with work of a known length."""

import gc
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import warp as wp
from card import card_lock
from loads import busy, cupy_busy, torch_busy
from pytest import approx
from virtual import records

import timing
from timing.analysis.critical_path import critical_path
from timing.analysis.saturation import diagnose
from timing.log.reader import read_log
from timing.report.sections import describe

pytestmark = pytest.mark.gpu(shared=False)
both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(autouse=True)
def card_to_itself(request):
    for library in {"torch", "cupy"} & set(request.fixturenames):
        request.getfixturevalue(library)  # importing takes seconds, which need not keep other tests waiting
    with card_lock(exclusive=True), wp.ScopedDevice("cuda"):
        busy()
        if "torch" in request.fixturenames:
            torch_busy(0)
        if "cupy" in request.fixturenames:
            cupy_busy(0)
        wp.synchronize()
        yield
        wp.synchronize()


@pytest.fixture
def without_cupti(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupti", None)


@pytest.fixture
def measure(tmp_path):
    """Runs `work(frame)` in a submit scope in each frame, or `body(recorder, frame)` in the frame itself."""

    def run(work=None, frames=12, body=None, **options):
        log = tmp_path / "run.jsonl"
        gc.collect()  # with PyTorch loaded, a full collection would outlast all the frames together
        with timing.Recorder(log, output="none", **options) as recorder:
            for frame in range(frames):
                with recorder.frame():
                    if body:
                        body(recorder, frame)
                    else:
                        with recorder.submit():
                            work(frame)
        run = read_log(log)
        summary = recorder.summary
        print(summary["verdict"], summary["phases"])  # shown if the test fails
        return SimpleNamespace(
            **{name: phase["median_ms"] for name, phase in summary["phases"].items()},
            summary=summary,
            bound=summary["bound"],
            frames=records(log),
            table=run.frames.measured,
            causes=[finding.cause for finding in diagnose(run)],
            path=critical_path(run).steps,
            text=str(describe(run, details=True)),
            kernels=run.last("kernels"),
        )

    return run


def near(ms):
    return approx(ms, rel=0.02, abs=0.03)


@both_modes
def test_a_torch_item_is_a_hidden_wait(measure, torch, mode):
    value = torch.ones(1, device="cuda")
    run = measure(lambda _: (busy(10), value.item()), mode=mode)
    assert (run.execute, run.wait) == (near(10), approx(10, abs=0.4))
    assert run.submit < 1
    assert (run.bound, run.causes) == ("device", ["hidden synchronization"])
    assert run.frames[-1]["readback_bytes"] == 4
    assert (run.path[0].name, run.path[0].side, run.path[0].path_ms) == ("step", "device", approx(100, rel=0.03))


def test_an_occasional_item_does_not_stall(measure, torch):
    value = torch.ones(1, device="cuda")
    value.item()
    run = measure(lambda frame: (busy(2), frame % 5 == 4 and value.item()), frames=30)
    assert run.table.peak("wall_ms") < 15
    assert run.table["execute_ms"] == near(2)


@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
def test_an_occasional_volume_does_not_stall(measure, request, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    points = wp.array(np.random.default_rng(0).random((100, 3)) * 20, dtype=wp.vec3)
    wp.Volume.allocate_by_voxels(points, 1.0)
    run = measure(lambda frame: (busy(2), frame % 3 == 2 and wp.Volume.allocate_by_voxels(points, 1.0)), frames=30)
    assert run.table.peak("wall_ms") < 25
    assert run.execute == near(2)


@both_modes
def test_a_torch_side_stream_is_timed(measure, torch, mode):
    side = torch.cuda.Stream()

    def work(_):
        with torch.cuda.stream(side):
            torch_busy(10)
        busy(0.5)

    run = measure(work, frames=30, mode=mode)
    assert (run.execute, run.bound) == (near(10), "device")


@both_modes
@pytest.mark.parametrize("then", ["returns", "waits"])
def test_a_worker_threads_stream_is_timed(measure, mode, then):
    side = wp.Stream()

    def job():
        busy(10, stream=side)
        if then == "waits":
            wp.synchronize_stream(side)

    with ThreadPoolExecutor(1) as pool:
        run = measure(lambda _: pool.submit(job).result(), mode=mode)
    assert (run.execute, run.bound) == (approx(10, abs=0.3), "device")
    assert "slow host" not in run.causes


def test_a_worker_is_timed_outside_any_scope(measure):
    side = wp.Stream()
    with ThreadPoolExecutor(1) as pool:
        run = measure(body=lambda recorder, _: (pool.submit(busy, 10, stream=side).result(), recorder.wait()))
    assert (run.execute, run.bound) == (approx(10, abs=0.3), "device")


@both_modes
@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
def test_a_copy_to_pinned_memory_is_readback(measure, request, mode, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    on_device, pinned = wp.zeros(64 << 20), wp.empty(64 << 20, device="cpu", pinned=True)
    run = measure(lambda _: wp.copy(pinned, on_device), mode=mode)
    assert run.execute < 0.05 < 1 < run.readback
    assert run.frames[-1]["readback_bytes"] == 256 << 20
    assert "Readback bounds" in run.summary["verdict"] or (source == "adapter" and run.bound == "unknown")


@pytest.mark.parametrize(("mode", "source"), [("sync", "CUPTI"), ("async", "CUPTI"), ("sync", "adapter")])
def test_a_sleep_after_a_read_is_not_execute(measure, request, mode, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    word = wp.zeros(1)
    run = measure(lambda _: (busy(1), word.numpy(), time.sleep(0.02), busy(1)), mode=mode)
    assert run.execute == approx(2, abs=0.03 if mode == "sync" else 0.3)
    assert run.submit > 20


def test_three_thousand_launches_hold_no_host_gaps(measure):
    run = measure(lambda _: [busy(0) for _ in range(3000)], frames=6)
    assert run.execute < 12
    assert run.table.total("ungated") == run.table.total("blocked_ms") == 0
    assert run.bound == "host"


def test_the_cost_of_many_scopes_is_the_timers(measure):
    launch = wp.launch(wp.get_module("timing.clocks.spin").kernels["spin"], 1, [40_000], record_cmd=True)

    def body(recorder, frame):
        for _ in range(200):
            with recorder.submit():
                launch.launch()

    run = measure(body=body)
    assert run.execute == approx(8.6, abs=0.4)
    assert (run.bound, run.causes) == ("device", [])
    assert run.summary["overhead"]["median_ms"] > 0.6 * run.other
    assert "The timer's own cost" in run.text


def test_a_looping_graph_from_before_is_marked_incomplete(measure):
    @wp.kernel(module="unique", enable_backward=False)
    def count_down(left: wp.array[int]):
        left[0] -= 1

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


@both_modes
def test_a_cupy_stream_and_its_get_are_seen(measure, cupy, mode):
    side, values = cupy.cuda.Stream(non_blocking=True), cupy.zeros(1 << 20, cupy.float32)

    def work(_):
        with side:
            cupy_busy(5)
            values.get()

    run = measure(work, mode=mode)
    assert (run.execute, run.wait) == (near(5), approx(5, abs=0.4))
    assert run.frames[-1]["readback_bytes"] == 4 << 20


def test_the_per_thread_default_stream_is_timed(measure, cupy):
    def job():
        with cupy.cuda.Stream.ptds:
            cupy_busy(3)
            cupy_busy(2)

    with ThreadPoolExecutor(1) as pool:
        assert measure(lambda _: pool.submit(job).result()).execute == near(5)


def test_autograds_own_thread_is_timed(measure, torch):
    class Slow(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            return value.clone()

        @staticmethod
        def backward(context, gradient):
            torch_busy(6)
            return gradient

    value = torch.ones(4, device="cuda", requires_grad=True)
    run = measure(lambda _: Slow.apply(value).sum().backward())
    assert (run.execute, run.bound) == (near(6), "device")


@both_modes
def test_polling_an_event_is_waiting(measure, torch, mode):
    done = torch.cuda.Event()

    def work(_):
        torch_busy(8)
        done.record()
        while not done.query():
            pass

    run = measure(work, mode=mode)
    assert (run.execute, run.bound) == (near(8), "device")
    assert run.table.peak("wall_ms") < 20
    assert run.wait > 7


def test_polling_pinned_memory_stalls_only_once(measure):
    source, flag = wp.ones(1), wp.zeros(1, device="cpu", pinned=True)
    seen = flag.numpy()

    def work(_):
        seen[0] = 0
        busy(3)
        wp.copy(flag, source)
        while not seen[0]:
            time.sleep(0)

    run = measure(work)
    assert (run.execute, run.bound) == (near(3), "device")
    assert run.frames[0]["wall_ms"] < 150
    assert run.table.peak("wall_ms") < 15


@both_modes
def test_a_long_sleep_is_never_execute(measure, mode):
    run = measure(lambda _: (busy(1), time.sleep(0.3), busy(1)), frames=4, mode=mode)
    assert (run.execute, run.bound) == (approx(2, abs=0.3), "host")
    assert run.frames[0]["execute_ms"] < (2.1 if mode == "sync" else 70)


def test_compiling_and_first_launches_are_never_execute(measure, torch, cupy):
    value, nonce = torch.ones(8, device="cuda"), time.time_ns() % 2**31

    @wp.kernel(module="unique", enable_backward=False)
    def fresh(out: wp.array[int]):
        out[0] = nonce

    def work(_):
        for first_use in (
            lambda: torch.erfinv(value).cumprod(0).sort(),
            lambda: cupy.RawKernel(f'extern "C" __global__ void k{nonce}() {{}}', f"k{nonce}")((1,), (1,), ()),
            lambda: wp.launch(fresh, 1, [wp.zeros(1, dtype=int)]),
        ):
            busy(1)
            first_use()

    (frame,) = measure(work, frames=1, warmup=0).frames
    assert 3 < frame["execute_ms"] < 3.5
    assert frame["compile_ms"] > 20


def test_the_programs_own_events_do_not_read_the_gate(measure, torch):
    pairs = []

    def work(_):
        pairs.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
        pairs[-1][0].record()
        torch_busy(2)
        pairs[-1][1].record()
        time.sleep(0.01)

    assert measure(work).execute == near(2)
    assert [start.elapsed_time(end) for start, end in pairs[2:]] == approx([2] * 10, abs=0.1)


def test_streams_that_wait_for_each_other_add_up(measure, torch):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()

    def work(_):
        with torch.cuda.stream(first):
            torch_busy(3)
        second.wait_stream(first)
        with torch.cuda.stream(second):
            torch_busy(4)

    assert measure(work).execute == near(7)


def test_freeing_and_uploading_do_not_stall(measure, torch):
    host = torch.zeros(4 << 20)

    def work(_):
        busy(2)
        host.cuda()
        busy(2)
        torch.cuda.empty_cache()

    run = measure(work)
    assert run.execute == near(4)
    assert run.table.peak("wall_ms") < 28


def events_around(torch, work):
    """What PyTorch's own events read, queued behind a long kernel so that the host is never waited for."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(9):
        torch_busy(20)
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return np.median(times)


def test_cublas_cudnn_and_cufft_are_timed_from_their_first_use(measure, torch):
    matrix, images = torch.randn(3072, 3072, device="cuda"), torch.randn(8, 16, 128, 128, device="cuda")
    weights = torch.randn(16, 16, 3, 3, device="cuda")

    def work(_=None):
        matrix @ matrix
        torch.nn.functional.conv2d(images, weights)
        torch.fft.fft2(matrix)

    run = measure(work)
    assert run.execute == approx(events_around(torch, work), rel=0.03)
    assert run.frames[0]["execute_ms"] < 2 * run.execute


@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
@pytest.mark.parametrize("builder", ["sah", "median", "lbvh"])
def test_building_and_refitting_a_mesh_does_not_stall(measure, request, source, builder):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    points = wp.array(np.random.default_rng(0).random((300, 3)), dtype=wp.vec3)
    indices = wp.array(np.arange(300), dtype=int)

    def work(_):
        busy(2)
        wp.Mesh(points, indices, bvh_constructor=builder).refit()
        busy(2)

    run = measure(work)
    assert run.table.peak("wall_ms") < 25
    assert 4 < run.execute < (4.3 if source == "CUPTI" else 6)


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


def test_a_scope_inside_a_torch_capture_is_refused(torch):
    value = torch.zeros(1, device="cuda")
    with timing.Recorder(output="none") as recorder, torch.cuda.graph(torch.cuda.CUDAGraph()):
        value.add_(1)
        with pytest.raises(timing.CaptureError), recorder.submit():
            pass


def test_two_threads_each_have_a_recorder():
    def run(ms):
        side = wp.Stream("cuda")
        with timing.Recorder(device="cuda", output="none") as recorder:
            ready.wait()
            for _ in range(20):
                with recorder.frame(), recorder.submit():
                    busy(ms, stream=side)
            ready.wait()
        return recorder.summary["phases"]["execute"]["median_ms"]

    ready = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, [2, 5])) == [near(2), near(5)]


def test_two_recorders_on_one_stream_say_so():
    def run(ms):
        with timing.Recorder(device="cuda", output="none") as recorder:
            ready.wait()
            for _ in range(5):
                with recorder.frame(), recorder.submit():
                    busy(ms)
                    ready.wait()
                    busy(ms)
                    ready.wait()
        return recorder.summary["verdict"]

    ready = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        assert all("launched on the same stream" in verdict for verdict in pool.map(run, [1, 3]))


def test_a_refused_capture_leaves_the_recorder_working(measure):
    from cuda.bindings import driver

    def work(_):
        assert driver.cuStreamBeginCapture(0, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)[0]
        busy(2)

    assert measure(work).execute == near(2)


@both_modes
def test_finalizers_that_free_memory_and_streams_may_run_at_any_moment(measure, mode):
    def work(_):
        side = wp.Stream()
        busy(1, stream=side)
        cycle = [side, wp.empty(8, device="cpu", pinned=True)]
        cycle.append(cycle)
        del side, cycle
        busy(1)

    usual = gc.get_threshold()
    gc.set_threshold(20, 1, 10**6)
    try:
        run = measure(work, frames=60, mode=mode)
    finally:
        gc.set_threshold(*usual)
    assert 1 <= run.execute < 2.3
    assert run.table.peak("wall_ms") < 200


def test_a_signal_during_a_wait_reaches_the_program(measure, torch):
    def interrupt(*_):
        raise TimeoutError

    def work(frame):
        if frame == 3:
            with pytest.raises(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                busy(60)
                torch.cuda.synchronize()
                time.sleep(1)
        busy(1)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals go to the main thread")
    earlier = signal.signal(signal.SIGALRM, interrupt)
    try:
        run = measure(work)
    finally:
        signal.signal(signal.SIGALRM, earlier)
    assert [frame["execute_ms"] for frame in run.frames[3:5]] == [near(61), near(1)]


@pytest.mark.parametrize("reuse", [False, True])
def test_torch_and_cupy_arrays_read_back(torch, cupy, reuse):
    values = np.arange(24, dtype=np.float32).reshape(4, 6)
    tensor, array, side = (
        torch.tensor(values, device="cuda", requires_grad=True),
        cupy.array(values),
        torch.cuda.Stream(),
    )
    with timing.Recorder(output="none") as recorder:
        for source in (tensor, array, tensor.cpu()):
            for view in (lambda a: a, lambda a: a.T, lambda a: a[1:, ::2], lambda a: a[2, 3], lambda a: a[:0] > 1):
                on_host = recorder.readback(view(source), reuse=reuse)
                assert np.array_equal(on_host, view(values))
                assert on_host.dtype == view(values).dtype
        with torch.cuda.stream(side):
            torch_busy(20)
            doubled = tensor * 2
        assert np.array_equal(recorder.readback(doubled, reuse=reuse), values * 2)
        with pytest.raises(TypeError, match="NumPy has no bits8"):
            recorder.readback(torch.empty(4, dtype=torch.bits8, device="cuda"))


def test_a_given_foreign_stream_is_timed_without_cupti(measure, without_cupti, torch, cupy):
    theirs, cupys = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)

    def body(recorder, frame):
        with recorder.submit("torch", stream=theirs), torch.cuda.stream(theirs):
            torch_busy(3)
        with recorder.submit("cupy", stream=cupys), cupys:
            cupy_busy(4)

    run = measure(body=body)
    assert run.execute == near(7)
    assert "could not see the launches and waits of libraries other than Warp" in run.text


def test_without_cupti_a_foreign_wait_gets_no_false_verdict(measure, without_cupti, torch):
    side = torch.cuda.Stream()

    def work(_):
        with torch.cuda.stream(side):
            torch_busy(10)
        side.synchronize()

    run = measure(work)
    assert (run.bound, run.causes) == ("unknown", [])
    assert "cupti-python is not installed" in run.summary["verdict"]


@pytest.mark.parametrize("source", ["CUPTI", "nothing"])
def test_the_clocks_work_on_an_unknown_warp(measure, request, monkeypatch, source):
    if source == "nothing":
        request.getfixturevalue("without_cupti")
    monkeypatch.setattr(wp, "__version__", "3.0.0")
    run = measure(lambda _: busy(2))
    assert (run.execute, run.bound) == (near(2), "device")
    assert ("does not know Warp 3.0.0" in run.text) == (source == "nothing")
