"""Reductions over all particles that give the same bits every run.

A reducing kernel runs on `reducer_threads` threads. Each walks the particles with that stride, and
the lanes of a warp then combine their results. On the CPU there is one thread, and one lane.
"""

import math
from collections.abc import Callable

import warp as wp

from warp_examples.core import launching

wp.set_module_options({"enable_backward": False})

_MOST_PIECES = 1024  # of a scan on a tape; each is one warp's work
_ACROSS_LANES = """
#ifdef __CUDA_ARCH__
    for (int distance = 16; distance > 0; distance /= 2) {{
        auto other = __shfl_xor_sync(0xffffffff, value, distance);
        value = {};
    }}
#endif
    return value;
"""
# Since compute capability 8.0, one instruction does that for 32-bit integers.
_AT_ONCE = """
#if __CUDA_ARCH__ >= 800
    return __reduce_{}_sync(0xffffffff, value);
#else
{}
#endif
"""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return 32;
#else
    return 1;
#endif
""")
def lanes() -> int: ...


@wp.func_native(_ACROSS_LANES.format("value + other"))
def lane_sum(value: wp.float64) -> wp.float64: ...


@wp.func_native(_AT_ONCE.format("max", _ACROSS_LANES.format("value > other ? value : other")))
def lane_max(value: int) -> int: ...


@wp.func_native(_AT_ONCE.format("add", _ACROSS_LANES.format("value + other")))
def lane_total(value: int) -> int: ...


@wp.func_native(_ACROSS_LANES.format("value + other"))
def lane_long_total(value: wp.int64) -> wp.int64: ...


@wp.func_native("""
#ifdef __CUDA_ARCH__
    const unsigned votes = __ballot_sync(0xffffffff, vote);
    return wp::vec2i(__popc(votes & ((1u << (threadIdx.x & 31)) - 1)), __popc(votes));
#else
    return wp::vec2i(0, vote);
#endif
""")
def lane_votes(vote: bool) -> wp.vec2i:
    """Return how many earlier lanes of the warp voted yes, and how many did in all."""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    __syncwarp();
#endif
""")
def rejoin_lanes() -> None:
    """Wait for the warp's other lanes. After loops of uneven length, they may otherwise go on one by one."""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return __ballot_sync(0xffffffff, vote);
#else
    return vote;
#endif
""")
def lanes_that(vote: bool) -> wp.uint32:
    """Return a mask with a bit for each lane that voted yes. Every lane must call this."""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    __syncwarp(some);
#endif
""")
def rejoin(some: wp.uint32) -> None:
    """Like `rejoin_lanes`, but only for the lanes in the mask `some`."""


def lanes_on(device: wp.Device) -> int:
    """Return what `lanes` returns in a kernel on this device."""
    return 32 if device.is_cuda else 1


@wp.func_native("""
#ifdef __CUDA_ARCH__
    for (int distance = 1; distance < 32; distance *= 2) {
        const int earlier = __shfl_up_sync(0xffffffff, value, distance);
        value += (threadIdx.x & 31) >= distance ? earlier : 0;
    }
#endif
    return value;
""")
def _lane_scan(value: int) -> int: ...


@wp.kernel
def _total_pieces(values: wp.array[wp.int32], length: int, totals: wp.array[wp.int32]) -> None:
    piece, lane = wp.tid()
    own = int(0)
    for index in range(piece * length + lane, wp.min((piece + 1) * length, values.shape[0]), lanes()):
        own += values[index]
    totals[piece] = lane_total(own)


@wp.kernel
def _scan_pieces(values: wp.array[wp.int32], length: int, totals: wp.array[wp.int32]) -> None:
    piece, lane = wp.tid()
    own = int(0)
    for earlier in range(lane, piece, lanes()):
        own += totals[earlier]
    before = lane_total(own)
    for first in range(piece * length, wp.min((piece + 1) * length, values.shape[0]), lanes()):
        value = int(0)
        if first + lane < values.shape[0]:
            value = values[first + lane]
        so_far = before + _lane_scan(value)
        if first + lane < values.shape[0]:
            values[first + lane] = so_far
        before += lane_total(value)


def scanner(values: wp.array) -> Callable[[], None]:
    """Return a function that scans `values` in place. Its scratch is made now, since a graph's loop cannot allocate."""
    length = wp.utils.array_scan_temp_storage_size(len(values), wp.int32, values.device)
    piece = 32 * max(8, math.ceil(len(values) / 32 / _MOST_PIECES))
    pieces = math.ceil(len(values) / piece)
    storage = wp.empty(max(4, length, 4 * pieces), wp.uint8, device=values.device)

    def scan() -> None:
        if launching.is_taping():  # Warp's own scan cannot be put on a tape.
            for kernel in (_total_pieces, _scan_pieces):
                launching.launch(
                    kernel, (pieces, lanes_on(values.device)), [values, piece, launching.words_of(storage)]
                )
        else:
            wp.utils.array_scan(values, values, temp_storage=storage)

    return scan


def reducer_threads(count: int, device: wp.Device) -> int:
    return min(-(-count // 128) * 32, 131_072) if device.is_cuda else 1


@wp.func
def contribute(partials: wp.array2d[wp.float64], thread: int, index: int, value: wp.float64) -> None:
    """Add this thread's share of total number `index`. Every thread must call it."""
    total = lane_sum(value)
    if thread % lanes() == 0:
        partials[index, thread // lanes()] = total


@wp.kernel
def fold_totals(partials: wp.array2d[wp.float64], totals: wp.array[wp.float64]) -> None:
    index, lane = wp.tid()
    total = wp.float64(0.0)
    for part in range(lane, partials.shape[1], lanes()):
        total += partials[index, part]
    total = lane_sum(total)
    if lane == 0:
        totals[index] = total


class Totals:
    """Sums of `width` quantities."""

    def __init__(self, count: int, width: int, device: wp.Device) -> None:
        self._lanes = lanes_on(device)
        self._threads = reducer_threads(count, device)
        self._partials = wp.zeros((width, self._threads // self._lanes), wp.float64, device=device)
        self.values = wp.zeros(width, wp.float64, device=device)

    def reduce(self, kernel: wp.Kernel, *inputs: object) -> wp.array:
        """Launch `kernel(threads, partials, *inputs)`, and add up what it contributes."""
        device, partials = self.values.device, self._partials
        wp.launch(kernel, self._threads, [self._threads, partials, *inputs], device=device)
        wp.launch(fold_totals, (partials.shape[0], self._lanes), [partials, self.values], device=device)
        return self.values
