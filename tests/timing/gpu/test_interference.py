"""A recorder leaves the program as it would run alone. benchmarks/interference.py measures by how much."""

import faulthandler
import sys
import time
from pathlib import Path

import pytest
from loads import busy, near, torch_busy
from pytest import approx

import timing
from timing.sources.gpu import gpu_calls

pytestmark = pytest.mark.gpu(shared=False)
both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


@pytest.fixture
def programs(torch):
    from benchmarks import torch_programs

    return torch_programs


@pytest.fixture(autouse=True)
def end_a_deadlock():
    """A deadlock holds the GIL, so only a watchdog outside Python can end it."""
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@both_modes
def test_no_python_of_the_timers_runs_inside_a_launch_a_copy_or_a_wait(measure, torch, mode):
    value, called = torch.ones(4, device="cuda"), set()

    def work(_):
        sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_filename))
        try:
            (value + torch.ones(4).cuda()).sum().item()
            torch.cuda.synchronize()
        finally:
            sys.setprofile(None)

    assert measure(work, mode=mode).frames[-1]["launches"] == 2
    assert __file__ in called
    assert not [file for file in called if Path(timing.__file__).parent in Path(file).parents]


@both_modes
def test_a_prefetch_stream_beside_a_thread_that_reads_the_allocator(measure, programs, mode):
    with programs.prefetching() as step:
        run = measure(lambda _: step(), frames=1000, mode=mode)
    assert {frame["upload_bytes"] for frame in run.frames} == {4 * programs.WIDTH**2}
    assert len({frame["launches"] for frame in run.frames[2:]}) == 1


@both_modes
@pytest.mark.parametrize("name", ["training", "backward_beside_a_busy_thread"])
def test_execute_is_the_sum_of_the_kernels(measure, programs, name, mode):
    with getattr(programs, name)() as step:
        true_ms = programs.kernels_ms(step)
        run = measure(lambda _: step(), frames=30, mode=mode)
    assert run.execute == approx(true_ms, rel=0.05)
    assert run.bound != "device"


def test_dynamo_traces_no_frame_of_the_timers(measure, torch, programs):
    with programs.compiled_with_a_graph_break() as step:
        step()
        frames = torch._dynamo.utils.counters["frames"]
        traced = frames["total"]
        run = measure(lambda _: step(), frames=100)
    assert frames["total"] == traced > 0
    assert run.frames[-1]["readback_bytes"] == 4


def test_tritons_autotuner_reads_the_same_times_inside_a_scope(measure, torch):
    triton = pytest.importorskip("triton")
    from triton_load import add_one

    values, blocks = torch.zeros(1 << 24, device="cuda"), (128, 512, 2048)

    def tune():
        tuner = triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=[])(add_one)
        tuner[lambda settings: (len(values) // settings["BLOCK"],)](values)
        return {config.kwargs["BLOCK"]: times[0] for config, times in tuner.configs_timings.items()}

    tune()
    alone, inside = tune(), {}
    measure(lambda _: inside.update(tune()), frames=1, warmup=0)
    assert alone[128] > 1.5 * min(alone.values())  # The choice is worth making.
    assert alone[min(inside, key=inside.get)] == approx(min(alone.values()), rel=0.02)
    assert inside == approx(alone, abs=0.005)


@both_modes
def test_a_side_stream_is_timed_after_torchs_profiler_and_in_later_recorders(measure, torch, programs, mode):
    side = torch.cuda.Stream()

    def work(_=None):
        with torch.cuda.stream(side):
            torch_busy(3)

    def body(recorder, frame):
        if frame == 3:
            assert programs.kernels_ms(work, repeats=2) == near(3)
        with recorder.submit():
            work()

    around = measure(body=body, mode=mode)
    assert [frame["execute_ms"] for frame in around.frames[4:]] == [near(3)] * 8
    assert [measure(work, mode=mode).execute for _ in range(2)] == [near(3)] * 2
    assert programs.kernels_ms(work, repeats=2) == near(3)
    assert measure(work, mode=mode).execute == near(3)


def test_no_thread_goes_unseen_after_profiles_beside_busy_threads(torch, programs, monkeypatch):
    monkeypatch.setattr(gpu_calls, "_restarts", 0)
    with timing.Recorder(output="none", warmup=0) as recorder, programs.serving() as serve, programs.beside(serve):
        for _ in range(8):
            programs.profile_succeeds(lambda: time.sleep(0.01))
            with recorder.frame(), recorder.submit():
                torch_busy(1)
                time.sleep(0.02)
    assert (recorder.summary["frames"], recorder.summary["unseen_frames"]) == (8, 0)


def test_a_graph_reads_the_same_in_both_tools_however_often_cupti_changes_hands(measure, torch, programs, monkeypatch):
    monkeypatch.setattr(gpu_calls, "_restarts", 0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        torch_busy(3)
    for _ in range(10):
        assert measure(lambda _: graph.replay()).execute == near(3)
        assert programs.kernels_ms(graph.replay, repeats=2) == near(3)


@both_modes
@pytest.mark.parametrize("caught", ["inside the scope", "outside the scope"])
def test_kernels_are_timed_after_ctrl_c_was_caught(measure, alarm, torch, mode, caught):
    value = torch.ones(1, device="cuda")

    def launch_until_interrupted():
        alarm(0.002)
        while True:
            value.add_(1)

    def body(recorder, frame):
        if frame % 2 and caught == "outside the scope":
            with pytest.raises(KeyboardInterrupt), recorder.submit("interrupted"):
                launch_until_interrupted()
        with recorder.submit():
            if frame % 2 and caught == "inside the scope":
                with pytest.raises(KeyboardInterrupt):
                    launch_until_interrupted()
            busy(2)

    run = measure(body=body, frames=40, mode=mode)
    assert [frame["execute_ms"] for frame in run.frames[::2]] == [near(2)] * 20
    assert min(frame["execute_ms"] for frame in run.frames) > 2


@both_modes
@pytest.mark.parametrize("pinned", [False, True])
def test_an_upload_is_a_phase_and_its_line_is_named(measure, torch, mode, pinned):
    on_host, on_device = torch.zeros(32 << 20, pin_memory=pinned), torch.empty(32 << 20, device="cuda")
    line = sys._getframe().f_lineno + 1
    run = measure(lambda _: on_device.copy_(on_host, non_blocking=pinned).add_(1), mode=mode)
    assert run.frames[-1]["upload_bytes"] == 128 << 20
    assert run.submit + run.execute < run.upload / 2
    assert "Uploads bound this run" in run.summary["verdict"]
    assert f"test_interference.py:{line}" in run.summary["verdict"]
    assert "graph" not in run.summary["verdict"]


def test_allocations_are_named(measure, torch):
    line = sys._getframe().f_lineno + 1
    run = measure(lambda _: (torch.empty(1 << 28, device="cuda")[:4].zero_().shape, torch.cuda.empty_cache()))
    assert run.frames[-1]["allocations"] == 1
    assert run.submit < run.summary["allocating"]["median_ms"]
    assert "Allocation bounds this run" in run.summary["verdict"]
    assert f"test_interference.py:{line}" in run.summary["verdict"]


def test_each_way_of_waiting_is_attributed_to_the_users_line(measure, torch, cupy):
    tensor, array = torch.ones(256, device="cuda"), cupy.ones(64, cupy.float32)
    waits = [  # Each has the bytes that it reads.
        (lambda: tensor[0].item(), 4),
        (lambda: tensor.cpu(), 1024),
        (lambda: tensor.tolist(), 1024),
        (lambda: torch.cuda.synchronize(), 0),
        (lambda: tensor.nonzero(), 4),
        (lambda: array.get(), 256),
    ]

    def work(_):
        for wait, _ in waits:
            torch_busy(2)
            wait()

    for wait, _ in waits:
        wait()
    rows = {row["line"]: row for row in measure(work, frames=10).summary["waits"]}
    assert {row["file"] for row in rows.values()} == {__file__}
    found = [rows[wait.__code__.co_firstlineno] for wait, _ in waits]
    assert [(row["calls"], row["bytes"]) for row in found] == [(10, 10 * nbytes) for _, nbytes in waits]
    assert [row["total_ms"] for row in found] == [approx(20, abs=2)] * len(waits)


def test_bench_of_a_mask_keeps_its_wait_out_of_submit(torch, programs):
    values = torch.rand(1 << 20, device="cuda")
    result = timing.bench(lambda: values[values > 0.5], seconds=0.5)
    alone = []
    for _ in range(200):
        torch.cuda.synchronize()
        start = time.perf_counter()
        values[values > 0.5]
        alone.append(1e3 * (time.perf_counter() - start))
    assert result.synchronizes
    assert result.submit_ms < 1.2 * sorted(alone)[100]
    assert result.execute_ms == approx(programs.kernels_ms(lambda: values[values > 0.5]), rel=0.1)
