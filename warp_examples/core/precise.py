"""Sums of about 32 digits, so that the order of their terms does not show in the 16 that are reported.

A precise sum is two float64 numbers: the rounded sum, and what the rounding left out. A kernel that adds to one must be
compiled with `fuse_fp` off. Such a kernel is launched like the kernels of `reduce.py`.
"""

import math
from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.core.reduce import lanes, lanes_on, reducer_threads

wp.set_module_options({"enable_backward": False, "fuse_fp": False})


@wp.func
def plus(total: wp.vec2d, term: wp.float64) -> wp.vec2d:
    """Add a term to a precise sum. Five more additions give the first one's exact rounding error (Knuth's TwoSum)."""
    rounded = total[0] + term
    taken = rounded - total[0]
    return wp.vec2d(rounded, total[1] + ((total[0] - (rounded - taken)) + (term - taken)))


@wp.func
def _joined(first: wp.vec2d, second: wp.vec2d) -> wp.vec2d:
    return plus(wp.vec2d(first[0], first[1] + second[1]), second[0])


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return __shfl_xor_sync(0xffffffff, value, distance);
#else
    return value;
#endif
""")
def _from_lane(value: wp.float64, distance: int) -> wp.float64: ...


@wp.func
def _across_lanes(own: wp.vec2d) -> wp.vec2d:
    total = own
    distance = lanes() // 2
    while distance > 0:
        total = _joined(total, wp.vec2d(_from_lane(total[0], distance), _from_lane(total[1], distance)))
        distance = distance // 2
    return total


@wp.func
def contribute(partials: wp.array2d[wp.vec2d], thread: int, index: int, own: wp.vec2d) -> None:
    """Add this thread's share of total number `index`. Every thread must call it."""
    total = _across_lanes(own)
    if thread % lanes() == 0:
        partials[index, thread // lanes()] = total


@wp.kernel
def fold_sums(partials: wp.array2d[wp.vec2d], sums: wp.array[wp.vec2d], values: wp.array[wp.float64]) -> None:
    index, lane = wp.tid()
    own = wp.vec2d()
    for part in range(lane, partials.shape[1], lanes()):
        own = _joined(own, partials[index, part])
    total = _across_lanes(own)
    if lane == 0:
        sums[index] = total
        values[index] = total[0] + total[1]


class PreciseTotals:
    """`values` has the sums of `width` quantities, followed by `extra` slots that are the caller's to fill."""

    def __init__(self, count: int, width: int, device: wp.Device, extra: int = 0) -> None:
        self._threads = reducer_threads(count, device)
        self._partials = wp.zeros((width, self._threads // lanes_on(device)), wp.vec2d, device=device)
        self._sums = wp.zeros(width, wp.vec2d, device=device)
        self.values = wp.zeros(width + extra, wp.float64, device=device)

    def reduce(self, kernel: wp.Kernel, *inputs: object) -> None:
        """Launch `kernel(threads, partials, *inputs)`, and add up what it contributes."""
        device, partials = self.values.device, self._partials
        wp.launch(kernel, self._threads, [self._threads, partials, *inputs], device=device)
        wp.launch(fold_sums, (len(partials), lanes_on(device)), [partials, self._sums, self.values], device=device)

    def download(self) -> np.ndarray:
        return np.array(self._sums.numpy())

    def replace(self, downloads: Sequence[np.ndarray]) -> None:
        """Add up the results of several calls of `download`, and put the totals in `values`."""
        self.values[: len(self._sums)].assign(np.array([math.fsum(terms) for terms in np.hstack(downloads)]))
