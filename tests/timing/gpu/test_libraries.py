"""Other libraries' streams, arrays and kernels."""

import time

import numpy as np
import pytest
from loads import busy, cupy_busy, near, torch_busy
from pytest import approx

import timing

pytestmark = pytest.mark.gpu(shared=False)
both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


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
def test_a_cupy_stream_and_its_get_are_seen(measure, cupy, mode):
    side, values = cupy.cuda.Stream(non_blocking=True), cupy.zeros(1 << 20, cupy.float32)

    def work(_):
        with side:
            cupy_busy(5)
            values.get()

    run = measure(work, mode=mode)
    assert (run.execute, run.wait) == (near(5), approx(5, abs=0.4))
    assert run.frames[-1]["readback_bytes"] == 4 << 20


def test_the_programs_own_events_read_what_they_would_alone(measure, torch):
    pairs = []

    def work(_):
        pairs.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
        torch_busy(1)  # Behind this, the events have no launch latency between them.
        pairs[-1][0].record()
        torch_busy(2)
        pairs[-1][1].record()
        time.sleep(0.01)

    assert measure(work).execute == near(3)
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
