"""GPU work of a known length, from Warp, PyTorch and CuPy."""

import functools

import warp as wp
from pytest import approx

from timing.clocks.spin import spin

_CUPY_SPIN = """
extern "C" __global__ void spin(long long length) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do { asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); } while (now - start < length);
}"""


def busy(ms=0.1, **where):
    wp.launch(spin, 1, [round(ms * 1e6)], **{"device": "cuda", **where})


def near(ms):
    return approx(ms, rel=0.02, abs=0.03)


def cupy_busy(ms):
    _cupy_kernel()((1,), (1,), (round(ms * 1e6),))


@functools.cache
def _cupy_kernel():
    import cupy

    return cupy.RawKernel(_CUPY_SPIN, "spin")


def torch_busy(ms):
    """PyTorch's own spinning kernel counts cycles, so its length is as steady as the card's clock."""
    import torch

    torch.cuda._sleep(round(ms * _cycles_a_ms()))


@functools.cache
def _cycles_a_ms():
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(200_000_000)  # until the clock has risen
    start.record()
    torch.cuda._sleep(40_000_000)
    end.record()
    end.synchronize()
    return 40_000_000 / start.elapsed_time(end)
